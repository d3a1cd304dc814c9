//! What UCP and its clients use from outside `ucp.h`, a module for each header.

pub mod compiler_def {
    declare! {
        /// Bit `n` alone, the bits below it, and whether it is set in `word`.
        c "#define UCS_BIT(n) (UINT64_C(1) << (n))"
          "#define UCS_MASK(n) ((n) < 64 ? ~(UINT64_MAX << ((n) & 63)) : UINT64_MAX)"
          "#define UCS_BIT_GET(word, n) ((int)((uint64_t)(word) >> (n) & 1))";
        /// A statement that does not compile unless the constant `claim` holds.
        c "#define UCS_STATIC_ASSERT(claim) (void)sizeof(char[(claim) ? 1 : -1])";
        /// The truth of a condition, with a hint of what to expect.
        c "#define ucs_likely(condition) __builtin_expect((condition) ? 1 : 0, 1)"
          "#define ucs_unlikely(condition) __builtin_expect((condition) ? 1 : 0, 0)";
    }
}

pub mod status {
    use crate::abi::*;

    declare! {
        /// How a call or a request ended, in one byte. Errors are negative, and the log gives their cause.
        enum ucs_status_t: i8 {
            UCS_INPROGRESS = 1,
            UCS_OK = 0,
            UCS_ERR_NO_MESSAGE = -1,
            UCS_ERR_NO_RESOURCE = -2,
            UCS_ERR_IO_ERROR = -3,
            UCS_ERR_NO_MEMORY = -4,
            UCS_ERR_INVALID_PARAM = -5,
            UCS_ERR_UNREACHABLE = -6,
            UCS_ERR_INVALID_ADDR = -7,
            UCS_ERR_NOT_IMPLEMENTED = -8,
            UCS_ERR_MESSAGE_TRUNCATED = -9,
            UCS_ERR_NO_PROGRESS = -10,
            UCS_ERR_BUFFER_TOO_SMALL = -11,
            UCS_ERR_NO_ELEM = -12,
            UCS_ERR_SOME_CONNECTS_FAILED = -13,
            UCS_ERR_NO_DEVICE = -14,
            UCS_ERR_BUSY = -15,
            UCS_ERR_CANCELED = -16,
            UCS_ERR_SHMEM_SEGMENT = -17,
            UCS_ERR_ALREADY_EXISTS = -18,
            UCS_ERR_OUT_OF_RANGE = -19,
            UCS_ERR_TIMED_OUT = -20,
            UCS_ERR_EXCEEDS_LIMIT = -21,
            UCS_ERR_UNSUPPORTED = -22,
            UCS_ERR_REJECTED = -23,
            UCS_ERR_NOT_CONNECTED = -24,
            UCS_ERR_CONNECTION_RESET = -25,
            UCS_ERR_FIRST_LINK_FAILURE = -40,
            UCS_ERR_LAST_LINK_FAILURE = -59,
            UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
            UCS_ERR_ENDPOINT_TIMEOUT = -80,
            UCS_ERR_LAST_ENDPOINT_FAILURE = -89,
            UCS_ERR_LAST = -100,
        }
        /// The reply of a call that starts an operation: NULL if it is already over, an error cast to a pointer, or
        /// a request.
        type ucs_status_ptr_t = Pointer;

        /// A few words for a status. The string is never freed.
        fn ucs_status_string(status: Status) -> *const c_char;

        c "static inline int ferrywire_within(intptr_t code, intptr_t low, intptr_t high) {"
          "    return low <= code && code <= high;"
          "}";
        /// Whether a status is an error, and whether it is in the range of a failed link or endpoint.
        c "#define UCS_STATUS_IS_ERR(status) (UCS_OK > (status))"
          "#define UCS_IS_LINK_ERROR(status) ferrywire_within(status, UCS_ERR_LAST_LINK_FAILURE, UCS_ERR_FIRST_LINK_FAILURE)"
          "#define UCS_IS_ENDPOINT_ERROR(status) \\"
          "    ferrywire_within(status, UCS_ERR_LAST_ENDPOINT_FAILURE, UCS_ERR_FIRST_ENDPOINT_FAILURE)";
        /// Whether a reply is an error, and whether it is a request. NULL is neither.
        c "#define UCS_PTR_IS_ERR(reply) ferrywire_within((intptr_t)(reply), UCS_ERR_LAST, -1)"
          "#define UCS_PTR_IS_PTR(reply) (!ferrywire_within((intptr_t)(reply), UCS_ERR_LAST, UCS_OK))";
        c "static inline ucs_status_t ferrywire_reply_status(intptr_t reply) {"
          "    if (UCS_PTR_IS_PTR(reply)) return UCS_INPROGRESS;"
          "    return (ucs_status_t)reply;"
          "}";
        /// A reply as a status, where a request is UCS_INPROGRESS. The raw form is for a reply that is no request.
        c "#define UCS_PTR_STATUS(reply) ferrywire_reply_status((intptr_t)(reply))"
          "#define UCS_PTR_RAW_STATUS(reply) ((ucs_status_t)(int8_t)(intptr_t)(reply))";
        /// A status as a reply.
        c "#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(ptrdiff_t)(status))";
    }
}

pub mod memory_type {
    declare! {
        /// Where a buffer lives. Ferrywire handles the first five, and finds out which for itself.
        enum ucs_memory_type_t (ucs_memory_type): u32 {
            UCS_MEMORY_TYPE_HOST = 0,
            UCS_MEMORY_TYPE_CUDA = 1,
            UCS_MEMORY_TYPE_CUDA_MANAGED = 2,
            UCS_MEMORY_TYPE_ROCM = 3,
            UCS_MEMORY_TYPE_ROCM_MANAGED = 4,
            UCS_MEMORY_TYPE_RDMA = 5,
            UCS_MEMORY_TYPE_ZE_HOST = 6,
            UCS_MEMORY_TYPE_ZE_DEVICE = 7,
            UCS_MEMORY_TYPE_ZE_MANAGED = 8,
            UCS_MEMORY_TYPE_GAUDI = 9,
            UCS_MEMORY_TYPE_LAST = 10,
            UCS_MEMORY_TYPE_UNKNOWN = 10,
        }
    }
}

pub mod thread_mode {
    declare! {
        /// Which threads may call into an object.
        enum ucs_thread_mode_t: u32 {
            /// Only the one that made it.
            UCS_THREAD_MODE_SINGLE = 0,
            /// Any, but one at a time.
            UCS_THREAD_MODE_SERIALIZED = 1,
            /// Any number at once.
            UCS_THREAD_MODE_MULTI = 2,
            UCS_THREAD_MODE_LAST = 3,
        }
    }
}

pub mod cpu_set {
    use crate::abi::*;

    declare! {
        const UCS_CPU_SETSIZE: usize = 1024;
        type ucs_cpu_mask_t = c_ulong;
        /// A bit for each processor.
        struct ucs_cpu_set_t {
            ucs_bits: [ucs_cpu_mask_t; 16],
        }

        /// A number that is out of range is never in a set.
        c "static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set) {"
          "    return 0 <= cpu && cpu < UCS_CPU_SETSIZE && UCS_BIT_GET(set->ucs_bits[cpu >> 6], cpu & 63);"
          "}";
        c "static inline void ferrywire_cpu_assign(int cpu, ucs_cpu_set_t *set, int member) {"
          "    if (0 <= cpu && cpu < UCS_CPU_SETSIZE && ucs_cpu_is_set(cpu, set) != member)"
          "        set->ucs_bits[cpu >> 6] ^= UCS_BIT(cpu & 63);"
          "}";
        /// Empty a set, add a processor to it, and take one out.
        c "#define UCS_CPU_ZERO(set) ((void)__builtin_memset(set, 0, sizeof(ucs_cpu_set_t)))"
          "#define UCS_CPU_SET(cpu, set) ferrywire_cpu_assign(cpu, set, 1)"
          "#define UCS_CPU_CLR(cpu, set) ferrywire_cpu_assign(cpu, set, 0)";
    }
}

pub mod config_types {
    use crate::abi::*;

    declare! {
        /// An IPv4 or IPv6 address with its port.
        struct ucs_sock_addr_t (ucs_sock_addr) {
            addr: *const sockaddr,
            addrlen: socklen_t,
        }
        /// What ucp_config_print shows. Ferrywire heeds the first two: the settings, and a title.
        enum ucs_config_print_flags_t: u32 {
            UCS_CONFIG_PRINT_CONFIG = 1 << 0,
            UCS_CONFIG_PRINT_HEADER = 1 << 1,
            UCS_CONFIG_PRINT_DOC = 1 << 2,
            UCS_CONFIG_PRINT_HIDDEN = 1 << 3,
            UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4,
        }
        /// The gravest comes first.
        enum ucs_log_level_t: u32 {
            UCS_LOG_LEVEL_FATAL = 0,
            UCS_LOG_LEVEL_ERROR = 1,
            UCS_LOG_LEVEL_WARN = 2,
            UCS_LOG_LEVEL_DIAG = 3,
            UCS_LOG_LEVEL_INFO = 4,
            UCS_LOG_LEVEL_DEBUG = 5,
            UCS_LOG_LEVEL_TRACE = 6,
            UCS_LOG_LEVEL_TRACE_REQ = 7,
            UCS_LOG_LEVEL_TRACE_DATA = 8,
            UCS_LOG_LEVEL_TRACE_ASYNC = 9,
            UCS_LOG_LEVEL_TRACE_FUNC = 10,
            UCS_LOG_LEVEL_TRACE_POLL = 11,
            UCS_LOG_LEVEL_LAST = 12,
            UCS_LOG_LEVEL_PRINT = 13,
        }
        /// A client's own log settings, which the client applies before it logs.
        struct ucs_log_component_config_t (ucs_log_component_config) {
            log_level: ucs_log_level_t,
            name: [c_char; 16],
            file_filter: *const c_char,
        }
    }
}

pub mod log_def {
    declare! {
        /// Writes a line to Ferrywire's log, whatever the level.
        c "__attribute__((format(printf, 6, 7)))"
          "void ucs_log_dispatch(const char *file, unsigned line, const char *caller, ucs_log_level_t level,"
          "    ucs_log_component_config_t *component, const char *format, ...);";
    }
}

pub mod ucm {
    use crate::abi::*;

    declare! {
        /// Changes to the address space. Ferrywire caches nothing by host address, so it needs to hear of none.
        enum (ucm_event_type): u32 {
            UCM_EVENT_VM_MAPPED = 1 << 16,
            UCM_EVENT_VM_UNMAPPED = 1 << 17,
        }
        /// These two do nothing.
        fn ucm_set_external_event(events: c_int);
        fn ucm_vm_munmap(address: Pointer, length: usize);
        /// These two always answer UCS_OK.
        fn ucm_test_events(events: c_int) -> Status;
        fn ucm_test_external_events(events: c_int) -> Status;
    }
}

pub mod uct_version {
    declare! {
        /// Open MPI takes UCP only if this file exists, and adds its uct transport if it likes the version here. Each
        /// release likes other numbers. A string fails every such test, and shows the reason in config.log.
        c r#"#define UCT_VERNO_MAJOR "Ferrywire has no UCT interface""#
          "#define UCT_VERNO_MINOR UCT_VERNO_MAJOR";
    }
}
