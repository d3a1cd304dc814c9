//! The ways to describe data.

use super::*;

declare! {
    /// A datatype's class is in its lowest UCP_DATATYPE_SHIFT bits. No call takes the strided class.
    enum (ucp_dt_type): u64 {
        UCP_DATATYPE_CONTIG = 0,
        UCP_DATATYPE_STRIDED = 1,
        UCP_DATATYPE_IOV = 2,
        UCP_DATATYPE_SGL = 4,
        UCP_DATATYPE_GENERIC = 7,
        UCP_DATATYPE_SHIFT = 3,
        UCP_DATATYPE_CLASS_MASK = 7,
    }
    /// The buffer is `count` elements of `size` bytes each, with no gaps.
    c "#define ucp_dt_make_contig(size) (UCP_DATATYPE_CONTIG + UCS_BIT(UCP_DATATYPE_SHIFT) * (ucp_datatype_t)(size))";

    struct ucp_dt_iov_t (ucp_dt_iov) {
        buffer: Pointer,
        length: usize,
    }
    /// The buffer is an array of `count` pieces, each a `ucp_dt_iov_t`.
    c "#define ucp_dt_make_iov() (UINT64_C(0) + UCP_DATATYPE_IOV)";

    enum (ucp_dt_local_sgl_field): u64 {
        UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0,
        UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1,
        UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2,
        UCP_DT_LOCAL_SGL_FIELD_COUNTS = 1 << 3,
        UCP_DT_LOCAL_SGL_FIELD_STRIDES = 1 << 4,
    }
    /// The sources of an SGL put, as arrays with an entry for each element. With `counts` and `strides`, an element is
    /// that many blocks of its length, which start that far apart.
    struct ucp_dt_local_sgl_t {
        field_mask: u64,
        buffers: *const Pointer,
        lengths: *const usize,
        memhs: *const ucp_mem_h,
        counts: *const usize,
        strides: *const usize,
    }
    enum (ucp_dt_remote_sgl_field): u64 {
        UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = 1 << 0,
        UCP_DT_REMOTE_SGL_FIELD_LENGTHS = 1 << 1,
        UCP_DT_REMOTE_SGL_FIELD_RKEYS = 1 << 2,
    }
    /// Where those elements go.
    struct ucp_dt_remote_sgl_t {
        field_mask: u64,
        remote_addrs: *const u64,
        lengths: *const usize,
        rkeys: *const ucp_rkey_h,
    }
    /// The buffer is one `ucp_dt_local_sgl_t` of `count` elements.
    c "#define ucp_dt_make_sgl() (UINT64_C(0) + UCP_DATATYPE_SGL)";
    /// An SGL put passes these in place of its own address and key.
    c "#define UCP_REMOTE_ADDR_INVALID (~UINT64_C(0))"
      "#define UCP_RKEY_INVALID ((ucp_rkey_h)0)";

    /// The functions of a generic datatype. The first two begin a message, and answer the `state` that the others get.
    callback ferrywire_start_pack_t(context: Pointer, buffer: Const<c_void>, count: usize) -> Pointer;
    callback ferrywire_start_unpack_t(context: Pointer, buffer: Pointer, count: usize) -> Pointer;
    /// Answers the bytes in the whole message.
    callback ferrywire_packed_size_t(state: Pointer) -> usize;
    /// Writes the message's bytes from `offset` on, and answers how many it wrote.
    callback ferrywire_pack_t(state: Pointer, offset: usize, to: BytesMut, room: usize) -> usize;
    /// Takes the message's bytes at `offset`.
    callback ferrywire_unpack_t(state: Pointer, offset: usize, from: Bytes, length: usize) -> Status;
    /// Ends `state`.
    callback ferrywire_finish_t(state: Pointer);
    /// They run inside the worker's calls, and must not call UCP on that worker.
    struct ucp_generic_dt_ops_t (ucp_generic_dt_ops) {
        start_pack: Option<ferrywire_start_pack_t>,
        start_unpack: Option<ferrywire_start_unpack_t>,
        packed_size: Option<ferrywire_packed_size_t>,
        pack: Option<ferrywire_pack_t>,
        unpack: Option<ferrywire_unpack_t>,
        finish: Option<ferrywire_finish_t>,
    }
    /// Makes a datatype whose bytes the caller's functions produce and consume.
    fn ucp_dt_create_generic(
        ops: *const ucp_generic_dt_ops_t, context: Pointer, datatype: *mut ucp_datatype_t
    ) -> Status;
    /// Frees a generic datatype. Other classes need no freeing.
    fn ucp_dt_destroy(datatype: ucp_datatype_t);

    enum (ucp_datatype_attr_field): u64 {
        UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
        UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
        UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
    }
    struct ucp_datatype_attr_t (ucp_datatype_attr) {
        field_mask: u64,
        packed_size: usize,
        buffer: Const<c_void>,
        count: usize,
    }
    /// Says how many bytes the caller's `buffer` and `count` make in a message.
    fn ucp_dt_query(datatype: ucp_datatype_t, attr: *mut ucp_datatype_attr_t) -> Status;
}
