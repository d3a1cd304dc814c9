/* The kinds of memory.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucs/memory/memory_type.h>)
#pragma GCC system_header
#include_next <ucs/memory/memory_type.h>
#elif !defined(FERRYWIRE_UCS_MEMORY_MEMORY_TYPE_H)
#define FERRYWIRE_UCS_MEMORY_MEMORY_TYPE_H

#include <ucs/sys/compiler_def.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where a buffer lives. Ferrywire handles the first five, and finds out which for itself. */
typedef enum ucs_memory_type {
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
} ucs_memory_type_t;

#ifdef __cplusplus
}
#endif

#endif
