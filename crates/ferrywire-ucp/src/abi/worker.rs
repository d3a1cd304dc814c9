//! Workers, their addresses, progress and sleep.

use super::*;

declare! {
    /// What may wake a worker. In Ferrywire everything does, so only the last has an effect.
    enum ucp_wakeup_event_t (ucp_wakeup_event_types): u32 {
        UCP_WAKEUP_RMA = 1 << 0,
        UCP_WAKEUP_AMO = 1 << 1,
        UCP_WAKEUP_TAG_SEND = 1 << 2,
        UCP_WAKEUP_TAG_RECV = 1 << 3,
        UCP_WAKEUP_TX = 1 << 10,
        UCP_WAKEUP_RX = 1 << 11,
        /// Join `event_fd` with EPOLLET.
        UCP_WAKEUP_EDGE = 1 << 16,
    }
    enum ucp_worker_flags_t: u64 {
        UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = 1 << 0,
    }
    enum (ucp_worker_params_field): u64 {
        UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
        UCP_WORKER_PARAM_FIELD_CPU_MASK = 1 << 1,
        UCP_WORKER_PARAM_FIELD_EVENTS = 1 << 2,
        UCP_WORKER_PARAM_FIELD_USER_DATA = 1 << 3,
        UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
        UCP_WORKER_PARAM_FIELD_FLAGS = 1 << 5,
        UCP_WORKER_PARAM_FIELD_NAME = 1 << 6,
        UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = 1 << 7,
        UCP_WORKER_PARAM_FIELD_CLIENT_ID = 1 << 8,
    }
    /// `cpu_mask` and `flags` have no effect in Ferrywire.
    struct ucp_worker_params_t (ucp_worker_params) {
        field_mask: u64,
        thread_mode: ucs_thread_mode_t,
        cpu_mask: ucs_cpu_set_t,
        /// Bits of `ucp_wakeup_event_t`.
        events: c_uint,
        /// What epoll reports for this worker in `event_fd`.
        user_data: Pointer,
        /// An epoll set of the caller's, for the worker to join.
        event_fd: c_int,
        flags: u64,
        name: *const c_char,
        /// A power of two, to which the data of active messages is aligned.
        am_alignment: usize,
        /// What listeners see of endpoints with UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID.
        client_id: u64,
    }
    fn ucp_worker_create(
        context: ucp_context_h, params: *const ucp_worker_params_t, worker: *mut ucp_worker_h
    ) -> Status;
    /// Ends a worker, and the endpoints that it still has.
    fn ucp_worker_destroy(worker: ucp_worker_h);

    enum ucp_worker_address_flags_t: u32 {
        /// Leave out the ways that work only within one machine.
        UCP_WORKER_ADDRESS_FLAG_NET_ONLY = 1 << 0,
    }
    enum (ucp_worker_attr_field): u64 {
        UCP_WORKER_ATTR_FIELD_THREAD_MODE = 1 << 0,
        UCP_WORKER_ATTR_FIELD_ADDRESS = 1 << 1,
        UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = 1 << 2,
        UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = 1 << 3,
        UCP_WORKER_ATTR_FIELD_NAME = 1 << 4,
        UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = 1 << 5,
    }
    struct ucp_worker_attr_t (ucp_worker_attr) {
        field_mask: u64,
        thread_mode: ucs_thread_mode_t,
        /// The caller sets this one, to bits of `ucp_worker_address_flags_t`.
        address_flags: u32,
        /// To be freed with ucp_worker_release_address. Its length comes with it.
        address: *mut ucp_address_t,
        address_length: usize,
        max_am_header: usize,
        name: [c_char; UCP_ENTITY_NAME_MAX],
        /// Enough room for the text of ucp_request_query.
        max_debug_string: usize,
    }
    /// The way to get a worker's address, among other things.
    fn ucp_worker_query(worker: ucp_worker_h, attr: *mut ucp_worker_attr_t) -> Status;
    fn ucp_worker_release_address(worker: ucp_worker_h, address: *mut ucp_address_t);
    fn ucp_worker_print_info(worker: ucp_worker_h, to: *mut FILE);

    enum (ucp_worker_address_attr_field): u64 {
        UCP_WORKER_ADDRESS_ATTR_FIELD_UID = 1 << 0,
    }
    struct ucp_worker_address_attr_t (ucp_worker_address_attr) {
        field_mask: u64,
        worker_uid: u64,
    }
    /// Says whose address this is, by the id that the traffic report calls `peer`.
    fn ucp_worker_address_query(address: *mut ucp_address_t, attr: *mut ucp_worker_address_attr_t) -> Status;

    /// Moves what can move now and runs the callbacks that are due. It answers 0 if there was nothing to do.
    fn ucp_worker_progress(worker: ucp_worker_h) -> c_uint;
    /// Gives a descriptor to sleep on with poll or epoll. It stays the worker's.
    fn ucp_worker_get_efd(worker: ucp_worker_h, fd: *mut c_int) -> Status;
    /// Call this before sleeping on the descriptor. UCS_ERR_BUSY means that there is progress to make first.
    fn ucp_worker_arm(worker: ucp_worker_h) -> Status;
    /// Sleeps until there is progress to make, or ucp_worker_signal is called.
    fn ucp_worker_wait(worker: ucp_worker_h) -> Status;
    /// A pause for a loop that watches `address`. It may return with nothing changed.
    fn ucp_worker_wait_mem(worker: ucp_worker_h, address: Pointer);
    /// Ends a worker's sleep. Any thread may call it.
    fn ucp_worker_signal(worker: ucp_worker_h) -> Status;
}
