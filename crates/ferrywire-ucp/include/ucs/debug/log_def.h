/* Logging, for clients that share the library's log.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/debug/log_def.h>)
#pragma GCC system_header
#include_next <ucs/debug/log_def.h>
#elif !defined(FERRYWIRE_UCS_DEBUG_LOG_DEF_H)
#define FERRYWIRE_UCS_DEBUG_LOG_DEF_H

#include <ucs/config/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes a line to Ferrywire's log, whatever the level. */
__attribute__((format(printf, 6, 7)))
void ucs_log_dispatch(const char *file, unsigned line, const char *caller, ucs_log_level_t level,
    ucs_log_component_config_t *component, const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
