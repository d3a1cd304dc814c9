//! The older calls, which `api::compat` builds on the current ones.

use super::*;

declare! {
    /// A call that ends in _nb is the _nbx call of that name, with arguments in place of `param` and one of these callbacks.
    callback ucp_send_callback_t(request: Pointer, status: Status);
    callback ucp_tag_recv_callback_t(request: Pointer, status: Status, found: *mut ucp_tag_recv_info_t);
    callback ucp_stream_recv_callback_t(request: Pointer, status: Status, length: usize);

    fn ucp_tag_send_nb(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, datatype: ucp_datatype_t, tag: ucp_tag_t,
        cb: ucp_send_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_tag_send_sync_nb(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, datatype: ucp_datatype_t, tag: ucp_tag_t,
        cb: ucp_send_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_tag_recv_nb(
        worker: ucp_worker_h, buffer: Pointer, count: usize, datatype: ucp_datatype_t, tag: ucp_tag_t,
        mask: ucp_tag_t, cb: ucp_tag_recv_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_tag_msg_recv_nb(
        worker: ucp_worker_h, buffer: Pointer, count: usize, datatype: ucp_datatype_t, message: ucp_tag_message_h,
        cb: ucp_tag_recv_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_stream_send_nb(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, datatype: ucp_datatype_t, cb: ucp_send_callback_t,
        flags: c_uint
    ) -> ucs_status_ptr_t;
    fn ucp_stream_recv_nb(
        ep: ucp_ep_h, buffer: Pointer, count: usize, datatype: ucp_datatype_t, cb: ucp_stream_recv_callback_t,
        length: *mut usize, flags: c_uint
    ) -> ucs_status_ptr_t;
    fn ucp_put_nb(
        ep: ucp_ep_h, buffer: *const c_void, length: usize, address: u64, key: ucp_rkey_h, cb: ucp_send_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_get_nb(
        ep: ucp_ep_h, buffer: Pointer, length: usize, address: u64, key: ucp_rkey_h, cb: ucp_send_callback_t
    ) -> ucs_status_ptr_t;
    fn ucp_ep_flush_nb(ep: ucp_ep_h, flags: c_uint, cb: ucp_send_callback_t) -> ucs_status_ptr_t;
    fn ucp_worker_flush_nb(worker: ucp_worker_h, flags: c_uint, cb: ucp_send_callback_t) -> ucs_status_ptr_t;

    /// These two use the caller's own request, and call nothing back.
    fn ucp_tag_send_nbr(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, datatype: ucp_datatype_t, tag: ucp_tag_t, request: Pointer
    ) -> Status;
    fn ucp_tag_recv_nbr(
        worker: ucp_worker_h, buffer: Pointer, count: usize, datatype: ucp_datatype_t, tag: ucp_tag_t,
        mask: ucp_tag_t, request: Pointer
    ) -> Status;
    /// These two have no request. After UCS_INPROGRESS, a flush says when they are over.
    fn ucp_put_nbi(ep: ucp_ep_h, buffer: *const c_void, length: usize, address: u64, key: ucp_rkey_h) -> Status;
    fn ucp_get_nbi(ep: ucp_ep_h, buffer: Pointer, length: usize, address: u64, key: ucp_rkey_h) -> Status;
    /// These four make progress until they complete.
    fn ucp_put(ep: ucp_ep_h, buffer: *const c_void, length: usize, address: u64, key: ucp_rkey_h) -> Status;
    fn ucp_get(ep: ucp_ep_h, buffer: Pointer, length: usize, address: u64, key: ucp_rkey_h) -> Status;
    fn ucp_ep_flush(ep: ucp_ep_h) -> Status;
    fn ucp_worker_flush(worker: ucp_worker_h) -> Status;

    enum ucp_atomic_post_op_t: u32 {
        UCP_ATOMIC_POST_OP_ADD = 0,
        UCP_ATOMIC_POST_OP_AND = 1,
        UCP_ATOMIC_POST_OP_OR = 2,
        UCP_ATOMIC_POST_OP_XOR = 3,
        UCP_ATOMIC_POST_OP_LAST = 4,
    }
    /// An atomic on a word of `width` bytes, with no result and no request.
    fn ucp_atomic_post(
        ep: ucp_ep_h, op: ucp_atomic_post_op_t, value: u64, width: usize, address: u64, key: ucp_rkey_h
    ) -> Status;
    enum ucp_atomic_fetch_op_t: u32 {
        UCP_ATOMIC_FETCH_OP_FADD = 0,
        UCP_ATOMIC_FETCH_OP_SWAP = 1,
        UCP_ATOMIC_FETCH_OP_CSWAP = 2,
        UCP_ATOMIC_FETCH_OP_FAND = 3,
        UCP_ATOMIC_FETCH_OP_FOR = 4,
        UCP_ATOMIC_FETCH_OP_FXOR = 5,
        UCP_ATOMIC_FETCH_OP_LAST = 6,
    }
    /// An atomic that leaves the word's old value in `result`, which is its `reply_buffer`.
    fn ucp_atomic_fetch_nb(
        ep: ucp_ep_h, op: ucp_atomic_fetch_op_t, value: u64, result: Pointer, width: usize, address: u64,
        key: ucp_rkey_h, cb: ucp_send_callback_t
    ) -> ucs_status_ptr_t;
    /// Atomics of one width. Those with an `old` value make progress until they have it.
    fn ucp_atomic_add32(ep: ucp_ep_h, value: u32, address: u64, key: ucp_rkey_h) -> Status;
    fn ucp_atomic_fadd32(ep: ucp_ep_h, value: u32, address: u64, key: ucp_rkey_h, old: *mut u32) -> Status;
    fn ucp_atomic_swap32(ep: ucp_ep_h, value: u32, address: u64, key: ucp_rkey_h, old: *mut u32) -> Status;
    fn ucp_atomic_cswap32(
        ep: ucp_ep_h, expected: u32, value: u32, address: u64, key: ucp_rkey_h, old: *mut u32
    ) -> Status;
    fn ucp_atomic_add64(ep: ucp_ep_h, value: u64, address: u64, key: ucp_rkey_h) -> Status;
    fn ucp_atomic_fadd64(ep: ucp_ep_h, value: u64, address: u64, key: ucp_rkey_h, old: *mut u64) -> Status;
    fn ucp_atomic_swap64(ep: ucp_ep_h, value: u64, address: u64, key: ucp_rkey_h, old: *mut u64) -> Status;
    fn ucp_atomic_cswap64(
        ep: ucp_ep_h, expected: u64, value: u64, address: u64, key: ucp_rkey_h, old: *mut u64
    ) -> Status;

    enum (ucp_cb_param_flags): u32 {
        /// The handler may keep `data`, by answering UCS_INPROGRESS.
        UCP_CB_PARAM_FLAG_DATA = 1 << 0,
    }
    /// These active messages have no header, and their data always comes with them.
    callback ucp_am_callback_t(
        arg: Pointer, data: Pointer, length: usize, reply_ep: ucp_ep_h, flags: c_uint
    ) -> Status;
    fn ucp_worker_set_am_handler(
        worker: ucp_worker_h, id: u16, cb: ucp_am_callback_t, arg: Pointer, flags: u32
    ) -> Status;
    fn ucp_am_send_nb(
        ep: ucp_ep_h, id: u16, buffer: *const c_void, count: usize, datatype: ucp_datatype_t, cb: ucp_send_callback_t,
        flags: c_uint
    ) -> ucs_status_ptr_t;

    enum (ucp_ep_close_mode): u32 {
        UCP_EP_CLOSE_MODE_FORCE = 0,
        UCP_EP_CLOSE_MODE_FLUSH = 1,
    }
    /// Closes an endpoint in one of those modes.
    fn ucp_ep_close_nb(ep: ucp_ep_h, mode: c_uint) -> ucs_status_ptr_t;
    /// An orderly close.
    fn ucp_disconnect_nb(ep: ucp_ep_h) -> ucs_status_ptr_t;
    /// An orderly close that makes progress until it completes.
    fn ucp_ep_destroy(ep: ucp_ep_h);
    /// Changes an endpoint's error handler or user data.
    fn ucp_ep_modify_nb(ep: ucp_ep_h, params: *const ucp_ep_params_t) -> ucs_status_ptr_t;

    /// Now part of ucp_worker_query.
    fn ucp_worker_get_address(worker: ucp_worker_h, address: *mut *mut ucp_address_t, length: *mut usize) -> Status;
    /// Now ucp_memh_pack.
    fn ucp_rkey_pack(context: ucp_context_h, memory: ucp_mem_h, packed: *mut Pointer, length: *mut usize) -> Status;
    /// Now ucp_memh_buffer_release.
    fn ucp_rkey_buffer_release(packed: Pointer);
    /// Now ucp_request_check_status.
    fn ucp_request_is_completed(request: Pointer) -> c_int;
    /// Now ucp_tag_recv_request_test.
    fn ucp_request_test(request: Pointer, found: *mut ucp_tag_recv_info_t) -> Status;
    /// Gives up a request, whose callback still runs.
    fn ucp_request_release(request: Pointer);
    /// Always answers NULL.
    fn ucp_request_alloc(worker: ucp_worker_h) -> Pointer;
}
