/* How threads share an object.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/type/thread_mode.h>)
#pragma GCC system_header
#include_next <ucs/type/thread_mode.h>
#elif !defined(FERRYWIRE_UCS_TYPE_THREAD_MODE_H)
#define FERRYWIRE_UCS_TYPE_THREAD_MODE_H

#ifdef __cplusplus
extern "C" {
#endif

/* Which threads may call into an object. */
typedef enum {
    /* Only the one that made it. */
    UCS_THREAD_MODE_SINGLE = 0,
    /* Any, but one at a time. */
    UCS_THREAD_MODE_SERIALIZED = 1,
    /* Any number at once. */
    UCS_THREAD_MODE_MULTI = 2,
    UCS_THREAD_MODE_LAST = 3,
} ucs_thread_mode_t;

#ifdef __cplusplus
}
#endif

#endif
