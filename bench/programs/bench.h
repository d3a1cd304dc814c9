/* What a measuring program is written with.
 *
 * Ranks, byte patterns and the GPU driver come from the conformance harness. The calls into the
 * library do not: here they poll without yielding, and ask only for the features that are timed.
 * A program prints a figure only after it has checked the bytes behind it. */
#pragma once
#include "../../tests/c/harness/harness.h"
#include "measure.h"

kind_t kind_named(const char *name); /* "shareable_" before it sets gpu_sharing */
buffer_t aligned(kind_t kind, size_t size); /* not yet written */
void release(buffer_t buffer);

void start_pair(bool with_gpu); /* forks, and pins rank 0 to the first allowed core and rank 1 to the last */
void open_context(uint64_t features, bool threads);
ucp_worker_h open_worker(void);
ucp_worker_attr_t address_of(ucp_worker_h local);
ucp_ep_h open_endpoint(ucp_worker_h local, const void *address);
void connect_pair(uint64_t features);
__attribute__((noreturn)) void end_pair(void);

void pair_figure(const char *name, size_t x, double value, const char *unit); /* both ranks call it */

static inline bool in_progress(ucs_status_ptr_t request) {
    return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
}

static inline void await_on(ucp_worker_h local, ucs_status_ptr_t request) {
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(local);
        ucp_request_free(request);
    }
    if (status != UCS_OK) FAIL("an operation gave \"%s\"", ucs_status_string(status));
}

static inline void await(ucs_status_ptr_t request) { await_on(worker, request); }

static inline ucs_status_ptr_t tag_send(const void *data, size_t size, ucp_tag_t tag) {
    return ucp_tag_send_nbx(ep, data, size, tag, &plain);
}

static inline ucs_status_ptr_t tag_receive(void *data, size_t size, ucp_tag_t tag) {
    return ucp_tag_recv_nbx(worker, data, size, tag, ALL_BITS, &plain);
}

enum { PAYLOAD = 1, ACKNOWLEDGEMENT };

/* Tags that differ only in their high bits, where Open MPI puts the user's tag. */
static inline ucp_tag_t distinct_tag(size_t n) { return (ucp_tag_t)(n + 1) << 40; }

/* Rank 0 waits for rank 1. */
static inline void acknowledge(void) {
    char byte = 0;
    await(rank ? tag_send(&byte, 1, ACKNOWLEDGEMENT) : tag_receive(&byte, 1, ACKNOWLEDGEMENT));
}
