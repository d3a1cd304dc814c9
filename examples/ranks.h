/* What the C examples share: a few processes, each with a worker, and a side channel from every one to rank 0.
 *
 *     cc first_message.c $(pkg-config --cflags --libs ferrywire) */
#pragma once
#include <ferrywire.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

enum { MOST_RANKS = 8, LONGEST_NOTE = 4096 };

static int rank, sides[MOST_RANKS];
static ucp_context_h context;
static ucp_worker_h worker;
static const ucp_request_param_t plain = {0};

static inline void start_ranks(int count) {
    for (int child = 1; child < count && rank == 0; child++) {
        int ends[2];
        CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
        rank = fork() == 0 ? child : 0;
        sides[rank ? 0 : child] = ends[rank != 0];
        close(ends[rank == 0]);
    }
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_worker_params_t defaults = {0};
    CHECK(ucp_init(&params, NULL, &context) == UCS_OK);
    CHECK(ucp_worker_create(context, &defaults, &worker) == UCS_OK);
}

/* A job's launcher or scheduler would carry these. */
static inline void tell(int other, const void *note, size_t size) { CHECK(write(sides[other], note, size) == (ssize_t)size); }

static inline void *hear(int other) {
    static char note[LONGEST_NOTE];
    CHECK(read(sides[other], note, sizeof note) > 0);
    return note;
}

/* Both ranks call it. */
static inline ucp_ep_h connect_to(int other) {
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK(ucp_worker_query(worker, &own) == UCS_OK);
    tell(other, own.address, own.address_length);
    ucp_worker_release_address(worker, own.address);

    ucp_ep_h ep;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = hear(other)};
    CHECK(ucp_ep_create(worker, &params, &ep) == UCS_OK);
    return ep;
}

/* A call answers a request, or its status if it has ended at once. */
static inline void finish(ucs_status_ptr_t request) {
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
        ucp_request_free(request);
    }
    if (status != UCS_OK) fprintf(stderr, "rank %d: %s\n", rank, ucs_status_string(status)), exit(1);
}

/* Only rank 0 returns, and only if all the others have ended well. */
static inline void end_ranks(void) {
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    if (rank) exit(0);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
}
