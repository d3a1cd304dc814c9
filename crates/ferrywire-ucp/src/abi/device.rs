//! The host's side of transfers that a GPU kernel starts.

use super::*;

declare! {
    enum (ucp_device_mem_list_elem_field): u64 {
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = 1 << 0,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = 1 << 1,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = 1 << 2,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = 1 << 3,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = 1 << 4,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = 1 << 5,
    }
    /// A place that kernels name by its index in a list. One with a mask of zero is a gap.
    struct ucp_device_mem_list_elem_t (ucp_device_mem_list_elem) {
        field_mask: u64,
        /// These two are for a local list.
        memh: ucp_mem_h,
        local_addr: Pointer,
        /// Has no effect.
        length: usize,
        /// These three are for a remote one.
        remote_addr: u64,
        rkey: ucp_rkey_h,
        ep: ucp_ep_h,
    }
    enum (ucp_device_mem_list_params_field): u64 {
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = 1 << 0,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = 1 << 1,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = 1 << 2,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = 1 << 3,
    }
    struct ucp_device_mem_list_params_t (ucp_device_mem_list_params) {
        field_mask: u64,
        /// The bytes from one element to the next.
        element_size: usize,
        num_elements: usize,
        /// UCX needs it for a local list. Ferrywire does not.
        worker: ucp_worker_h,
        elements: *const ucp_device_mem_list_elem_t,
    }
    /// Makes a list of sources, in the memory of the calling thread's CUDA context.
    fn ucp_device_local_mem_list_create(params: *const ucp_device_mem_list_params_t, list: *mut ucp_device_local_mem_list_h) -> Status;
    /// The same for destinations, which it maps. After UCS_ERR_NOT_CONNECTED, progress and call again.
    fn ucp_device_remote_mem_list_create(params: *const ucp_device_mem_list_params_t, list: *mut ucp_device_remote_mem_list_h) -> Status;
    /// The number of elements in a list of either sort.
    fn ucp_device_get_mem_list_length(list: Const<c_void>) -> u32;
    /// Frees a list that no kernel will use again.
    fn ucp_device_mem_list_release(list: Pointer);

    enum (ucp_device_counter_params_field): u64 {
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = 1 << 0,
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = 1 << 1,
    }
    /// Hints, with no effect in Ferrywire.
    struct ucp_device_counter_params_t (ucp_device_counter_params) {
        field_mask: u64,
        mem_type: ucs_memory_type_t,
        memh: ucp_mem_h,
    }
    /// Sets a counter to zero. It is eight aligned bytes, of any kind of memory.
    fn ucp_device_counter_init(worker: ucp_worker_h, params: *const ucp_device_counter_params_t, counter: Pointer) -> Status;
    /// Reads one, without waiting for any kernel. After an error it answers 0.
    fn ucp_device_counter_read(worker: ucp_worker_h, params: *const ucp_device_counter_params_t, counter: Pointer) -> u64;
}
