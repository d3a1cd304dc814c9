/* libucm.so.0. Open MPI tells UCX here about memory that it unmaps, to keep a registration cache
 * true. Ferrywire caches nothing by host address, so no event can be missed and none is needed. */
#include <ucm/api/ucm.h>

void ucm_set_external_event(int events) {}

ucs_status_t ucm_test_events(int events) { return UCS_OK; }

ucs_status_t ucm_test_external_events(int events) { return UCS_OK; }

/* Called from inside free and munmap, so it may never allocate or lock. */
void ucm_vm_munmap(void *address, size_t length) {}
