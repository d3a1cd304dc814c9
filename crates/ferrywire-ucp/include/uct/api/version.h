/* Says that there is no transport-level interface.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<uct/api/version.h>)
#pragma GCC system_header
#include_next <uct/api/version.h>
#elif !defined(FERRYWIRE_UCT_API_VERSION_H)
#define FERRYWIRE_UCT_API_VERSION_H

#ifdef __cplusplus
extern "C" {
#endif

/* Open MPI takes UCP only if this file exists, and adds its uct transport if it likes the version here. Each
 * release likes other numbers. A string fails every such test, and shows the reason in config.log. */
#define UCT_VERNO_MAJOR "Ferrywire has no UCT interface"
#define UCT_VERNO_MINOR UCT_VERNO_MAJOR

#ifdef __cplusplus
}
#endif

#endif
