/* Sets of processors.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/type/cpu_set.h>)
#pragma GCC system_header
#include_next <ucs/type/cpu_set.h>
#elif !defined(FERRYWIRE_UCS_TYPE_CPU_SET_H)
#define FERRYWIRE_UCS_TYPE_CPU_SET_H

#include <ucs/sys/compiler_def.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UCS_CPU_SETSIZE 1024

typedef unsigned long ucs_cpu_mask_t;

/* A bit for each processor. */
typedef struct {
    ucs_cpu_mask_t ucs_bits[16];
} ucs_cpu_set_t;

/* A number that is out of range is never in a set. */
static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set) {
    return 0 <= cpu && cpu < UCS_CPU_SETSIZE && UCS_BIT_GET(set->ucs_bits[cpu >> 6], cpu & 63);
}

static inline void ferrywire_cpu_assign(int cpu, ucs_cpu_set_t *set, int member) {
    if (0 <= cpu && cpu < UCS_CPU_SETSIZE && ucs_cpu_is_set(cpu, set) != member)
        set->ucs_bits[cpu >> 6] ^= UCS_BIT(cpu & 63);
}

/* Empty a set, add a processor to it, and take one out. */
#define UCS_CPU_ZERO(set) ((void)__builtin_memset(set, 0, sizeof(ucs_cpu_set_t)))
#define UCS_CPU_SET(cpu, set) ferrywire_cpu_assign(cpu, set, 1)
#define UCS_CPU_CLR(cpu, set) ferrywire_cpu_assign(cpu, set, 0)

#ifdef __cplusplus
}
#endif

#endif
