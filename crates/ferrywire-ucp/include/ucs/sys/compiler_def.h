/* The few general macros that UCP's clients use.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/sys/compiler_def.h>)
#pragma GCC system_header
#include_next <ucs/sys/compiler_def.h>
#elif !defined(FERRYWIRE_UCS_SYS_COMPILER_DEF_H)
#define FERRYWIRE_UCS_SYS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Bit `n` alone, the bits below it, and whether it is set in `word`. */
#define UCS_BIT(n) (UINT64_C(1) << (n))
#define UCS_MASK(n) ((n) < 64 ? ~(UINT64_MAX << ((n) & 63)) : UINT64_MAX)
#define UCS_BIT_GET(word, n) ((int)((uint64_t)(word) >> (n) & 1))

/* A statement that does not compile unless the constant `claim` holds. */
#define UCS_STATIC_ASSERT(claim) (void)sizeof(char[(claim) ? 1 : -1])

/* The truth of a condition, with a hint of what to expect. */
#define ucs_likely(condition) __builtin_expect((condition) ? 1 : 0, 1)
#define ucs_unlikely(condition) __builtin_expect((condition) ? 1 : 0, 0)

#ifdef __cplusplus
}
#endif

#endif
