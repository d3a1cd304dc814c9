/* Some clients ask for a part of ucp.h by this name. They get all of it.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucp/api/ucp_compat.h>)
#pragma GCC system_header
#include_next <ucp/api/ucp_compat.h>
#elif !defined(FERRYWIRE_UCP_API_UCP_COMPAT_H)
#define FERRYWIRE_UCP_API_UCP_COMPAT_H

#include <ucp/api/ucp.h>

#endif
