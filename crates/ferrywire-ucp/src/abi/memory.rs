//! Registered memory and keys.

use super::*;

declare! {
    /// The `flags` of a registration. Those with no comment are hints, with no effect in Ferrywire.
    enum: u32 {
        UCP_MEM_MAP_NONBLOCK = 1 << 0,
        /// The library provides the memory, and frees it with the registration.
        UCP_MEM_MAP_ALLOCATE = 1 << 1,
        /// It does so at `address`, which is the start of a page.
        UCP_MEM_MAP_FIXED = 1 << 2,
        UCP_MEM_MAP_SYMMETRIC_RKEY = 1 << 3,
        UCP_MEM_MAP_LOCK = 1 << 4,
    }
    /// Its `prot`. Without that field, everything is allowed.
    enum: u32 {
        UCP_MEM_MAP_PROT_LOCAL_READ = 1 << 0,
        UCP_MEM_MAP_PROT_LOCAL_WRITE = 1 << 1,
        UCP_MEM_MAP_PROT_REMOTE_READ = 1 << 8,
        UCP_MEM_MAP_PROT_REMOTE_WRITE = 1 << 9,
    }
    enum (ucp_mem_map_params_field): u64 {
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
        UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
        UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
        UCP_MEM_MAP_PARAM_FIELD_PROT = 1 << 3,
        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
        UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = 1 << 5,
    }
    struct ucp_mem_map_params_t (ucp_mem_map_params) {
        field_mask: u64,
        address: Pointer,
        length: usize,
        flags: c_uint,
        prot: c_uint,
        memory_type: ucs_memory_type_t,
        /// What ucp_memh_pack exported, in place of an address and a length.
        exported_memh_buffer: Const<c_void>,
    }
    /// Registers memory, so that peers with its key can put, get and apply atomics.
    fn ucp_mem_map(context: ucp_context_h, params: *const ucp_mem_map_params_t, memory: *mut ucp_mem_h) -> Status;
    /// Ends a registration. Its keys stop working.
    fn ucp_mem_unmap(context: ucp_context_h, memory: ucp_mem_h) -> Status;

    enum (ucp_mem_attr_field): u64 {
        UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
        UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
        UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
    }
    struct ucp_mem_attr_t (ucp_mem_attr) {
        field_mask: u64,
        address: Pointer,
        length: usize,
        mem_type: ucs_memory_type_t,
    }
    /// Says where a registration is: the way to find memory that the library provided.
    fn ucp_mem_query(memory: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> Status;
    /// Allocates as `size` says, such as "4m" or "4m,cuda", and prints what came of it.
    fn ucp_mem_print_info(size: *const c_char, context: ucp_context_h, to: *mut FILE);

    enum ucp_mem_advice_t (ucp_mem_advice): u32 {
        UCP_MADV_NORMAL = 0,
        UCP_MADV_WILLNEED = 1,
    }
    enum (ucp_mem_advise_params_field): u64 {
        UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = 1 << 0,
        UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = 1 << 1,
        UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = 1 << 2,
    }
    struct ucp_mem_advise_params_t (ucp_mem_advise_params) {
        field_mask: u64,
        address: Pointer,
        length: usize,
        advice: ucp_mem_advice_t,
    }
    /// A hint about part of a registration, which Ferrywire checks and does not need.
    fn ucp_mem_advise(context: ucp_context_h, memory: ucp_mem_h, params: *mut ucp_mem_advise_params_t) -> Status;

    enum (ucp_memh_pack_flags): u64 {
        /// The bytes are for `exported_memh_buffer` of ucp_mem_map.
        UCP_MEMH_PACK_FLAG_EXPORT = 1 << 0,
    }
    enum (ucp_memh_pack_params_field): u64 {
        UCP_MEMH_PACK_PARAM_FIELD_FLAGS = 1 << 0,
    }
    struct ucp_memh_pack_params_t (ucp_memh_pack_params) {
        field_mask: u64,
        flags: u64,
    }
    /// Gives a registration's key as bytes, to send to peers.
    fn ucp_memh_pack(
        memory: ucp_mem_h, params: *const ucp_memh_pack_params_t, packed: *mut Pointer, length: *mut usize
    ) -> Status;
    struct ucp_memh_buffer_release_params_t (ucp_memh_buffer_release_params) {
        field_mask: u64,
    }
    /// Frees those bytes. Copies of them stay good.
    fn ucp_memh_buffer_release(packed: Pointer, params: *const ucp_memh_buffer_release_params_t);

    /// Makes a key from the bytes that the peer of `ep` packed.
    fn ucp_ep_rkey_unpack(ep: ucp_ep_h, packed: *const c_void, key: *mut ucp_rkey_h) -> Status;
    /// Gives a pointer for plain loads and stores at the peer's `address`, if this process can map that memory.
    fn ucp_rkey_ptr(key: ucp_rkey_h, address: u64, local: *mut Pointer) -> Status;
    struct ucp_rkey_compare_params_t (ucp_rkey_compare_params) {
        field_mask: u64,
    }
    /// Orders two keys as strcmp does strings. They are equal only if they are to one registration.
    fn ucp_rkey_compare(
        worker: ucp_worker_h, first: ucp_rkey_h, second: ucp_rkey_h, params: *const ucp_rkey_compare_params_t,
        order: *mut c_int
    ) -> Status;
    /// Frees a key, once the operations that use it are over.
    fn ucp_rkey_destroy(key: ucp_rkey_h);
}
