//! Endpoints, and the listeners that lead to them.

use super::*;

declare! {
    /// Ferrywire reports a failed peer in any mode. The last two also connect at once, to notice an idle peer's death.
    enum ucp_err_handling_mode_t: u32 {
        UCP_ERR_HANDLING_MODE_NONE = 0,
        UCP_ERR_HANDLING_MODE_PEER = 1,
        UCP_ERR_HANDLING_MODE_FAILOVER = 2,
    }
    /// Runs when an endpoint has failed. The endpoint must still be closed.
    callback ucp_err_handler_cb_t(arg: Pointer, ep: ucp_ep_h, status: Status);
    struct ucp_err_handler_t (ucp_err_handler) {
        cb: Option<ucp_err_handler_cb_t>,
        arg: Pointer,
    }
    enum (ucp_ep_params_flags_field): u32 {
        /// Connect to the listener at `sockaddr`.
        UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = 1 << 0,
        /// For a worker's own address: pair with its next such endpoint, and not with this one.
        UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = 1 << 1,
        /// Tell the listener the worker's `client_id`.
        UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = 1 << 2,
    }
    enum (ucp_ep_params_field): u64 {
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
        UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
        UCP_EP_PARAM_FIELD_USER_DATA = 1 << 3,
        UCP_EP_PARAM_FIELD_SOCK_ADDR = 1 << 4,
        UCP_EP_PARAM_FIELD_FLAGS = 1 << 5,
        UCP_EP_PARAM_FIELD_CONN_REQUEST = 1 << 6,
        UCP_EP_PARAM_FIELD_NAME = 1 << 7,
        UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = 1 << 8,
    }
    /// One of `address`, `sockaddr` and `conn_request` names the peer.
    struct ucp_ep_params_t (ucp_ep_params) {
        field_mask: u64,
        address: Const<ucp_address_t>,
        err_mode: ucp_err_handling_mode_t,
        err_handler: ucp_err_handler_t,
        /// Comes back from ucp_ep_query and ucp_stream_worker_poll.
        user_data: Pointer,
        /// Bits of `ucp_ep_params_flags_field`.
        flags: c_uint,
        sockaddr: ucs_sock_addr_t,
        conn_request: ucp_conn_request_h,
        name: *const c_char,
        /// Where a connection to a listener comes from.
        local_sockaddr: ucs_sock_addr_t,
    }
    /// Makes an endpoint, without waiting for the peer. It takes operations at once.
    fn ucp_ep_create(worker: ucp_worker_h, params: *const ucp_ep_params_t, ep: *mut ucp_ep_h) -> Status;

    enum ucp_ep_close_flags_t: u32 {
        /// Cancel what is in flight, and do not wait for the peer.
        UCP_EP_CLOSE_FLAG_FORCE = 1 << 0,
    }
    /// Ends an endpoint once its operations are over. The handle must not be used after this call.
    fn ucp_ep_close_nbx(ep: ucp_ep_h, param: *const ucp_request_param_t) -> ucs_status_ptr_t;

    /// The strings stay the library's.
    struct ucp_transport_entry_t {
        transport_name: *const c_char,
        device_name: *const c_char,
    }
    /// The caller gives an array, its length and the size of an entry. The length comes back as the number filled in.
    struct ucp_transports_t {
        entries: *mut ucp_transport_entry_t,
        num_entries: c_uint,
        entry_size: usize,
    }
    enum (ucp_ep_attr_field): u64 {
        UCP_EP_ATTR_FIELD_NAME = 1 << 0,
        UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = 1 << 1,
        UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = 1 << 2,
        UCP_EP_ATTR_FIELD_TRANSPORTS = 1 << 3,
        UCP_EP_ATTR_FIELD_USER_DATA = 1 << 4,
    }
    /// Only an endpoint that came through a listener has socket addresses.
    struct ucp_ep_attr_t (ucp_ep_attr) {
        field_mask: u64,
        name: [c_char; UCP_ENTITY_NAME_MAX],
        local_sockaddr: sockaddr_storage,
        remote_sockaddr: sockaddr_storage,
        transports: ucp_transports_t,
        user_data: Pointer,
    }
    fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> Status;
    /// Prints an endpoint's link, and its traffic by path.
    fn ucp_ep_print_info(ep: ucp_ep_h, to: *mut FILE);

    enum ucp_ep_perf_param_field_t (ucp_ep_perf_param_field): u64 {
        UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = 1 << 0,
    }
    struct ucp_ep_evaluate_perf_param_t {
        field_mask: u64,
        message_size: usize,
    }
    enum ucp_ep_perf_attr_field_t (ucp_ep_perf_attr_field): u64 {
        UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = 1 << 0,
    }
    struct ucp_ep_evaluate_perf_attr_t {
        field_mask: u64,
        /// In seconds.
        estimated_time: f64,
    }
    /// Guesses how long a message takes, from fixed figures for each kind of link.
    fn ucp_ep_evaluate_perf(
        ep: ucp_ep_h, param: *const ucp_ep_evaluate_perf_param_t, attr: *mut ucp_ep_evaluate_perf_attr_t
    ) -> Status;

    /// Gets each client, to pass to ucp_ep_create or to ucp_listener_reject.
    callback ucp_listener_conn_callback_t(client: ucp_conn_request_h, arg: Pointer);
    struct ucp_listener_conn_handler_t (ucp_listener_conn_handler) {
        cb: Option<ucp_listener_conn_callback_t>,
        arg: Pointer,
    }
    /// The older way: every client is accepted, and this gets its endpoint.
    callback ucp_listener_accept_callback_t(ep: ucp_ep_h, arg: Pointer);
    struct ucp_listener_accept_handler_t (ucp_listener_accept_handler) {
        cb: Option<ucp_listener_accept_callback_t>,
        arg: Pointer,
    }
    enum (ucp_listener_params_field): u64 {
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = 1 << 0,
        UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = 1 << 1,
        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = 1 << 2,
    }
    /// Give the address and one of the handlers. Port 0 takes a free port.
    struct ucp_listener_params_t (ucp_listener_params) {
        field_mask: u64,
        sockaddr: ucs_sock_addr_t,
        accept_handler: ucp_listener_accept_handler_t,
        conn_handler: ucp_listener_conn_handler_t,
    }
    fn ucp_listener_create(
        worker: ucp_worker_h, params: *const ucp_listener_params_t, listener: *mut ucp_listener_h
    ) -> Status;
    /// Stops listening. Endpoints that were accepted go on.
    fn ucp_listener_destroy(listener: ucp_listener_h);
    /// Turns a client away: its endpoint fails with UCS_ERR_REJECTED.
    fn ucp_listener_reject(listener: ucp_listener_h, client: ucp_conn_request_h) -> Status;

    enum (ucp_listener_attr_field): u64 {
        UCP_LISTENER_ATTR_FIELD_SOCKADDR = 1 << 0,
    }
    struct ucp_listener_attr_t (ucp_listener_attr) {
        field_mask: u64,
        sockaddr: sockaddr_storage,
    }
    /// Says which port a listener got.
    fn ucp_listener_query(listener: ucp_listener_h, attr: *mut ucp_listener_attr_t) -> Status;

    enum (ucp_conn_request_attr_field): u64 {
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = 1 << 0,
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = 1 << 1,
    }
    struct ucp_conn_request_attr_t (ucp_conn_request_attr) {
        field_mask: u64,
        client_address: sockaddr_storage,
        client_id: u64,
    }
    /// Says who a waiting client is.
    fn ucp_conn_request_query(client: ucp_conn_request_h, attr: *mut ucp_conn_request_attr_t) -> Status;
}
