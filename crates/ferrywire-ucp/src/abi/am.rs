//! Active messages, which go to a handler and need no receive.

use super::*;

declare! {
    /// The bits of `recv_attr`.
    enum ucp_am_recv_attr_t: u64 {
        UCP_AM_RECV_ATTR_FIELD_REPLY_EP = 1 << 0,
        /// `data` is the message's data.
        UCP_AM_RECV_ATTR_FLAG_DATA = 1 << 16,
        /// The data is still with the sender, and `data` is a ticket for ucp_am_recv_data_nbx.
        UCP_AM_RECV_ATTR_FLAG_RNDV = 1 << 17,
    }
    struct ucp_am_recv_param_t (ucp_am_recv_param) {
        recv_attr: u64,
        reply_ep: ucp_ep_h,
    }
    /// Runs for each message. It answers UCS_OK to let `data` go, or UCS_INPROGRESS to keep it for ucp_am_recv_data_nbx
    /// or ucp_am_data_release. The header lasts only for the call.
    callback ucp_am_recv_callback_t(
        arg: Pointer, header: Bytes, header_length: usize, data: Pointer, length: usize,
        param: *const ucp_am_recv_param_t
    ) -> Status;
    /// A handler's `flags`. In Ferrywire a message always comes whole, and its data can always be kept.
    enum (ucp_am_cb_flags): u32 {
        UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
        UCP_AM_FLAG_PERSISTENT_DATA = 1 << 1,
    }
    enum (ucp_am_handler_param_field): u64 {
        UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
        UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
        UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
        UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
    }
    struct ucp_am_handler_param_t (ucp_am_handler_param) {
        field_mask: u64,
        /// At most 65,535.
        id: c_uint,
        flags: u32,
        cb: Option<ucp_am_recv_callback_t>,
        arg: Pointer,
    }
    /// Sets the handler of one id, or removes it if `cb` is NULL.
    fn ucp_worker_set_am_recv_handler(worker: ucp_worker_h, param: *const ucp_am_handler_param_t) -> Status;

    /// The `flags` of a send.
    enum (ucp_send_am_flags): u32 {
        /// The handler gets a `reply_ep`.
        UCP_AM_SEND_FLAG_REPLY = 1 << 0,
        /// The data goes with the header, however long it is.
        UCP_AM_SEND_FLAG_EAGER = 1 << 1,
        /// The data waits for the receiver to ask, however short it is.
        UCP_AM_SEND_FLAG_RNDV = 1 << 2,
        /// The header need not outlast the call.
        UCP_AM_SEND_FLAG_COPY_HEADER = 1 << 3,
        /// An older name of the first.
        UCP_AM_SEND_REPLY = 1 << 0,
    }
    /// Sends a header and data to the peer's handler of `id`. ucp_worker_query gives the longest header.
    fn ucp_am_send_nbx(
        ep: ucp_ep_h, id: c_uint, header: *const c_void, header_length: usize, buffer: *const c_void, count: usize,
        param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Brings the `data` that a handler got into a buffer, and uses `data` up.
    fn ucp_am_recv_data_nbx(
        worker: ucp_worker_h, data: Pointer, buffer: Pointer, count: usize, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Lets go of the `data` that a handler kept.
    fn ucp_am_data_release(worker: ucp_worker_h, data: Pointer);
}
