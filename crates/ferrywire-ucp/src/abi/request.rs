//! The options of an operation, and the request that follows it.

use super::*;

declare! {
    /// What a tagged receive or a probe found.
    struct ucp_tag_recv_info_t (ucp_tag_recv_info) {
        sender_tag: ucp_tag_t,
        /// In bytes.
        length: usize,
    }
    /// An operation's callback runs once, when its request completes.
    callback ucp_send_nbx_callback_t(request: Pointer, status: Status, user_data: Pointer);
    callback ucp_tag_recv_nbx_callback_t(
        request: Pointer, status: Status, found: Const<ucp_tag_recv_info_t>, user_data: Pointer
    );
    callback ucp_stream_recv_nbx_callback_t(request: Pointer, status: Status, length: usize, user_data: Pointer);
    callback ucp_am_recv_data_nbx_callback_t(request: Pointer, status: Status, length: usize, user_data: Pointer);

    /// The bits of `op_attr_mask`.
    enum ucp_op_attr_t: u64 {
        UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
        UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
        UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
        UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
        UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
        UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
        UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
        UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
        UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
        UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = 1 << 9,
        UCP_OP_ATTR_FIELD_REMOTE = 1 << 10,
        UCP_OP_ATTR_FIELD_REMOTE_COUNT = 1 << 11,
        /// Answer a request even if the operation is over at once.
        UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
        /// A hint, with no effect in Ferrywire.
        UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
        /// Answer UCS_ERR_NO_RESOURCE unless the operation can be over at once.
        UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
        /// A hint, with no effect in Ferrywire.
        UCP_OP_ATTR_FLAG_MULTI_SEND = 1 << 19,
    }
    /// The last argument of each call that ends in _nbx. With a mask of 0, `count` is in bytes and nothing is called back.
    struct ucp_request_param_t {
        op_attr_mask: u32,
        /// Each call has its own.
        flags: u32,
        /// The caller's own memory for the request. The `request_size` of ucp_context_query is used in front of it.
        request: Pointer,
        /// `send` also serves puts, gets, atomics, flushes and closes.
        cb: Pointer {
            send: ucp_send_nbx_callback_t,
            recv: ucp_tag_recv_nbx_callback_t,
            recv_stream: ucp_stream_recv_nbx_callback_t,
            recv_am: ucp_am_recv_data_nbx_callback_t,
        },
        datatype: ucp_datatype_t,
        /// Passed to the callback.
        user_data: Pointer,
        /// Where an atomic leaves the word's old value.
        reply_buffer: Pointer,
        memory_type: ucs_memory_type_t,
        /// Where a receive that is over at once says what it got.
        recv_info: Pointer {
            length: *mut usize,
            tag_info: *mut ucp_tag_recv_info_t,
        },
        /// A registration that covers the buffer.
        memh: ucp_mem_h,
        /// The last three are the peer's side of an SGL put. `remote` is a `ucp_dt_remote_sgl_t`.
        remote_datatype: ucp_datatype_t,
        remote: Const<c_void>,
        remote_count: usize,
    }

    /// UCS_INPROGRESS, or how the request ended. It makes no progress.
    fn ucp_request_check_status(request: Pointer) -> Status;
    /// The same for a tagged receive, with what it got.
    fn ucp_tag_recv_request_test(request: Pointer, found: *mut ucp_tag_recv_info_t) -> Status;
    /// The same for a stream receive, with the bytes that it got.
    fn ucp_stream_recv_request_test(request: Pointer, length: *mut usize) -> Status;
    /// Takes back a send or receive that has not matched. The request still completes, with UCS_ERR_CANCELED if this was
    /// in time, and must still be freed.
    fn ucp_request_cancel(worker: ucp_worker_h, request: Pointer);
    /// Gives up a request. If its operation is not over, that goes on, and its callback does not run.
    fn ucp_request_free(request: Pointer);

    enum ucp_req_attr_field: u64 {
        UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
        UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
        UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
        UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
    }
    struct ucp_request_attr_t {
        field_mask: u64,
        /// The caller's buffer for a description, and its size.
        debug_string: *mut c_char,
        debug_string_size: usize,
        status: Status,
        mem_type: ucs_memory_type_t,
    }
    fn ucp_request_query(request: Pointer, attr: *mut ucp_request_attr_t) -> Status;
}
