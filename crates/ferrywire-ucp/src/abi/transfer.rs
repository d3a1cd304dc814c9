//! Tagged messages, streams, and access to a peer's memory.

use super::*;

declare! {
    /// Sends a tagged message. It completes when the buffer may be used again, which can be before the peer has it.
    fn ucp_tag_send_nbx(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, tag: ucp_tag_t, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// The same, but it also waits until a receive has matched.
    fn ucp_tag_send_sync_nbx(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, tag: ucp_tag_t, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Receives the first message, from any peer, whose tag equals `tag` in the bits of `mask`. One that is too long for
    /// the buffer gives UCS_ERR_MESSAGE_TRUNCATED.
    fn ucp_tag_recv_nbx(
        worker: ucp_worker_h, buffer: Pointer, count: usize, tag: ucp_tag_t, mask: ucp_tag_t,
        param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Looks among the messages that have arrived, and answers NULL if none matches. With `take`, no other receive can
    /// match the one found, and it must go to ucp_tag_msg_recv_nbx.
    fn ucp_tag_probe_nb(
        worker: ucp_worker_h, tag: ucp_tag_t, mask: ucp_tag_t, take: c_int, found: *mut ucp_tag_recv_info_t
    ) -> ucp_tag_message_h;
    /// Receives the message that a probe took.
    fn ucp_tag_msg_recv_nbx(
        worker: ucp_worker_h, buffer: Pointer, count: usize, message: ucp_tag_message_h,
        param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;

    /// Appends to the endpoint's stream of bytes, which keeps no trace of where one send ends.
    fn ucp_stream_send_nbx(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    enum ucp_stream_recv_flags_t: u32 {
        /// Complete only with a full buffer.
        UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0,
    }
    /// Takes the next bytes of the peer's stream. `length` gets their number if the reply is NULL.
    fn ucp_stream_recv_nbx(
        ep: ucp_ep_h, buffer: Pointer, count: usize, length: *mut usize, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Answers the bytes that have arrived, in the library's memory and not as a request, or NULL if there are none.
    fn ucp_stream_recv_data_nb(ep: ucp_ep_h, length: *mut usize) -> ucs_status_ptr_t;
    /// Frees those bytes.
    fn ucp_stream_data_release(ep: ucp_ep_h, data: Pointer);
    struct ucp_stream_poll_ep_t (ucp_stream_poll_ep) {
        ep: ucp_ep_h,
        user_data: Pointer,
        flags: c_uint,
        reserved: [u8; 16],
    }
    /// Lists endpoints whose streams have bytes to take. It answers how many it listed, or an error. `flags` is 0.
    fn ucp_stream_worker_poll(
        worker: ucp_worker_h, ready: *mut ucp_stream_poll_ep_t, room: usize, flags: c_uint
    ) -> isize;

    /// Writes at `address` in the peer. It completes when the buffer may be used again: only a flush says that the
    /// bytes have landed.
    fn ucp_put_nbx(
        ep: ucp_ep_h, buffer: *const c_void, count: usize, address: u64, key: ucp_rkey_h,
        param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Reads at `address` in the peer. It completes when the buffer has the bytes.
    fn ucp_get_nbx(
        ep: ucp_ep_h, buffer: Pointer, count: usize, address: u64, key: ucp_rkey_h, param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    enum ucp_atomic_op_t: u32 {
        UCP_ATOMIC_OP_ADD = 0,
        UCP_ATOMIC_OP_SWAP = 1,
        /// If the word equals the operand, it becomes what `reply_buffer` held.
        UCP_ATOMIC_OP_CSWAP = 2,
        UCP_ATOMIC_OP_AND = 3,
        UCP_ATOMIC_OP_OR = 4,
        UCP_ATOMIC_OP_XOR = 5,
        UCP_ATOMIC_OP_LAST = 6,
    }
    /// Changes an aligned word of the peer's in one step. `count` is 1, and the datatype is contiguous, of 4 or 8 bytes.
    /// The two swaps need a `reply_buffer`, and the others may have one.
    fn ucp_atomic_op_nbx(
        ep: ucp_ep_h, op: ucp_atomic_op_t, operand: *const c_void, count: usize, address: u64, key: ucp_rkey_h,
        param: *const ucp_request_param_t
    ) -> ucs_status_ptr_t;
    /// Completes when the endpoint's earlier puts, gets and atomics have taken effect at both ends.
    fn ucp_ep_flush_nbx(ep: ucp_ep_h, param: *const ucp_request_param_t) -> ucs_status_ptr_t;
    /// The same for all of a worker's endpoints.
    fn ucp_worker_flush_nbx(worker: ucp_worker_h, param: *const ucp_request_param_t) -> ucs_status_ptr_t;
    /// Orders each endpoint's later puts, gets and atomics behind its earlier ones, without waiting for any.
    fn ucp_worker_fence(worker: ucp_worker_h) -> Status;
}
