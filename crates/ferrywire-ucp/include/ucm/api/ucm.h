/* What Open MPI calls in libucm.so.0.
 *
 * Generated from Ferrywire's crates/ferrywire-ucp/src/abi.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<ucm/api/ucm.h>)
#pragma GCC system_header
#include_next <ucm/api/ucm.h>
#elif !defined(FERRYWIRE_UCM_API_UCM_H)
#define FERRYWIRE_UCM_API_UCM_H

#include <ucs/type/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes to the address space. Ferrywire caches nothing by host address, so it needs to hear of none. */
enum ucm_event_type {
    UCM_EVENT_VM_MAPPED = 1 << 16,
    UCM_EVENT_VM_UNMAPPED = 1 << 17,
};

/* These two do nothing. */
void ucm_set_external_event(int events);

void ucm_vm_munmap(void *address, size_t length);

/* These two always answer UCS_OK. */
ucs_status_t ucm_test_events(int events);

ucs_status_t ucm_test_external_events(int events);

#ifdef __cplusplus
}
#endif

#endif
