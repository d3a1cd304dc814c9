/* The version of the UCP interface.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucp/api/ucp_version.h>)
#pragma GCC system_header
#include_next <ucp/api/ucp_version.h>
#elif !defined(FERRYWIRE_UCP_API_UCP_VERSION_H)
#define FERRYWIRE_UCP_API_UCP_VERSION_H

#ifdef __cplusplus
extern "C" {
#endif

/* The release of UCX whose ABI this is. */
#define UCP_API_MAJOR 1

#define UCP_API_MINOR 22

#define UCP_VERSION_MAJOR_SHIFT 24

#define UCP_VERSION_MINOR_SHIFT 16

/* A release as one number, for comparisons in #if. */
#define UCP_VERSION(x, y) ((x) * (1 << UCP_VERSION_MAJOR_SHIFT) + (y) * (1 << UCP_VERSION_MINOR_SHIFT))
#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

#ifdef __cplusplus
}
#endif

#endif
