//! The library, its settings and contexts.

use super::*;

declare! {
    /// The release of UCX whose ABI the loaded library has.
    fn ucp_get_version(major: *mut c_uint, minor: *mut c_uint, patch: *mut c_uint);
    /// The same as text, which is never freed.
    fn ucp_get_version_string() -> *const c_char;

    enum (ucp_lib_attr_field): u64 {
        UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
    }
    struct ucp_lib_attr_t (ucp_lib_attr) {
        field_mask: u64,
        max_thread_level: ucs_thread_mode_t,
    }
    /// Says how freely threads may share a worker.
    fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> Status;

    /// Reads the UCX_* settings. With a `prefix`, PREFIX_UCX_* come first. Both strings may be NULL.
    fn ucp_config_read(prefix: *const c_char, file: *const c_char, config: *mut *mut ucp_config_t) -> Status;
    /// Changes one setting, named without its UCX_.
    fn ucp_config_modify(config: *mut ucp_config_t, name: *const c_char, value: *const c_char) -> Status;
    /// Prints the settings that have an effect or were given.
    fn ucp_config_print(
        config: *const ucp_config_t, to: *mut FILE, title: *const c_char, flags: ucs_config_print_flags_t
    );
    /// Frees the settings. Contexts that were made from them go on.
    fn ucp_config_release(config: *mut ucp_config_t);

    /// The families of calls that a program will use. In Ferrywire all are always on.
    enum (ucp_feature): u64 {
        UCP_FEATURE_TAG = 1 << 0,
        UCP_FEATURE_RMA = 1 << 1,
        UCP_FEATURE_AMO32 = 1 << 2,
        UCP_FEATURE_AMO64 = 1 << 3,
        UCP_FEATURE_WAKEUP = 1 << 4,
        UCP_FEATURE_STREAM = 1 << 5,
        UCP_FEATURE_AM = 1 << 6,
        UCP_FEATURE_EXPORTED_MEMH = 1 << 7,
        UCP_FEATURE_DEVICE = 1 << 8,
    }
    /// These run when the memory of a request is made and when it is given up, and not for each use of it.
    callback ucp_request_init_callback_t(request: Pointer);
    callback ucp_request_cleanup_callback_t(request: Pointer);

    enum (ucp_params_field): u64 {
        UCP_PARAM_FIELD_FEATURES = 1 << 0,
        UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
        UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
        UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
        UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
        UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
        UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
        UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = 1 << 7,
        UCP_PARAM_FIELD_NAME = 1 << 8,
        UCP_PARAM_FIELD_NODE_LOCAL_ID = 1 << 9,
    }
    /// `tag_sender_mask`, the estimates and `node_local_id` are hints that Ferrywire does not need.
    struct ucp_params_t (ucp_params) {
        field_mask: u64,
        /// Bits of `ucp_feature`.
        features: u64,
        /// This many bytes at each request's pointer are the caller's to use.
        request_size: usize,
        request_init: Option<ucp_request_init_callback_t>,
        request_cleanup: Option<ucp_request_cleanup_callback_t>,
        tag_sender_mask: u64,
        /// Nonzero if several threads have workers of this context.
        mt_workers_shared: c_int,
        estimated_num_eps: usize,
        estimated_num_ppn: usize,
        name: *const c_char,
        node_local_id: usize,
    }
    /// Makes a context for a program that was built for this version of the API.
    fn ucp_init_version(
        major: c_uint, minor: c_uint, params: *const ucp_params_t, config: *const ucp_config_t,
        context: *mut ucp_context_h
    ) -> Status;
    /// Makes a context: a program's first call. With a NULL `config`, the settings come from the environment.
    c "static inline ucs_status_t ucp_init(const ucp_params_t *wanted, const ucp_config_t *settings, ucp_context_h *made) {"
      "    const unsigned major = UCP_API_MAJOR, minor = UCP_API_MINOR;"
      "    return ucp_init_version(major, minor, wanted, settings, made);"
      "}";
    /// Ends a context, after its workers.
    fn ucp_cleanup(context: ucp_context_h);

    enum (ucp_context_attr_field): u64 {
        UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
        UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
        UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
        UCP_ATTR_FIELD_NAME = 1 << 3,
        UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
    }
    struct ucp_context_attr_t (ucp_context_attr) {
        field_mask: u64,
        /// The bytes that the library needs in front of a request that the caller provides.
        request_size: usize,
        thread_mode: ucs_thread_mode_t,
        /// UCS_BIT of each `ucs_memory_type_t` that works in this process.
        memory_types: u64,
        name: [c_char; UCP_ENTITY_NAME_MAX],
        device_counter_size: usize,
    }
    fn ucp_context_query(context: ucp_context_h, attr: *mut ucp_context_attr_t) -> Status;
    /// Prints the transports and devices that a context has.
    fn ucp_context_print_info(context: ucp_context_h, to: *mut FILE);
}
