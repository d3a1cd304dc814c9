/* Socket addresses, and the options of printing and logging.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/config/types.h>)
#pragma GCC system_header
#include_next <ucs/config/types.h>
#elif !defined(FERRYWIRE_UCS_CONFIG_TYPES_H)
#define FERRYWIRE_UCS_CONFIG_TYPES_H

#include <sys/socket.h>
#include <ucs/sys/compiler_def.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An IPv4 or IPv6 address with its port. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

/* What ucp_config_print shows. Ferrywire heeds the first two: the settings, and a title. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG = 1 << 0,
    UCS_CONFIG_PRINT_HEADER = 1 << 1,
    UCS_CONFIG_PRINT_DOC = 1 << 2,
    UCS_CONFIG_PRINT_HIDDEN = 1 << 3,
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4,
} ucs_config_print_flags_t;

/* The gravest comes first. */
typedef enum {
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
} ucs_log_level_t;

/* A client's own log settings, which the client applies before it logs. */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level;
    char name[16];
    const char *file_filter;
} ucs_log_component_config_t;

#ifdef __cplusplus
}
#endif

#endif
