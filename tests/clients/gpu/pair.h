/* Two processes on one GPU, joined by a UCP endpoint and by a socket that the library knows nothing of. */
#pragma once
#include <cuda_runtime.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>
#include <vector>

static int rank, peer_socket;
static pid_t child;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static const ucp_request_param_t plain = {};

#define FAIL(format, ...) \
    (printf("FAIL rank %d, line %d: " format "\n", rank, __LINE__, ##__VA_ARGS__), _exit(EXIT_FAILURE))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define OK(call)                                                             \
    do {                                                                     \
        if (const char *cause = failure(call)) FAIL("%s: %s", #call, cause); \
    } while (0)

static inline const char *failure(cudaError_t error) { return error ? cudaGetErrorString(error) : nullptr; }
static inline const char *failure(ucs_status_t status) { return status ? ucs_status_string(status) : nullptr; }

static inline double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline ucs_status_t finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

/* Gives the peer these bytes, and answers with the peer's. It progresses while it waits. */
static inline std::vector<char> trade(const void *bytes, size_t size) {
    std::vector<char> theirs(1 << 16);
    CHECK(send(peer_socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
    ssize_t length;
    while ((length = recv(peer_socket, theirs.data(), theirs.size(), MSG_DONTWAIT)) < 0 && errno == EAGAIN)
        ucp_worker_progress(worker);
    if (length <= 0) FAIL("the other rank has ended");
    theirs.resize(length);
    return theirs;
}

static inline void barrier() { trade("", 1); }

static const char *volatile stage = "the start"; /* for the deadline's message */

static inline void give_up(int) {
    const char *parts[] = {"FAIL: the deadline passed in ", stage, rank ? ", on rank 1\n" : ", on rank 0\n"};
    for (const char *part : parts)
        if (write(STDOUT_FILENO, part, strlen(part)) < 0) break;
    _exit(EXIT_FAILURE);
}

/* Forks, and starts CUDA and the library in both ranks. Neither lives past the deadline, nor rank 1 past rank 0. */
static inline void start_pair(uint64_t features, unsigned deadline_seconds) {
    int ends[2];
    setvbuf(stdout, nullptr, _IOLBF, 0);
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    CHECK((child = fork()) >= 0);
    rank = !child;
    if (rank) prctl(PR_SET_PDEATHSIG, SIGKILL);
    peer_socket = ends[rank];
    close(ends[!rank]);
    signal(SIGALRM, give_up);
    alarm(deadline_seconds);
    OK(cudaSetDevice(0));

    ucp_params_t params = {};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = features;
    OK(ucp_init(&params, nullptr, &context));
    const ucp_worker_params_t defaults = {};
    OK(ucp_worker_create(context, &defaults, &worker));
    ucp_worker_attr_t local = {};
    local.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    OK(ucp_worker_query(worker, &local));
    std::vector<char> address = trade(local.address, local.address_length);
    ucp_worker_release_address(worker, local.address);
    ucp_ep_params_t to_peer = {};
    to_peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to_peer.address = (const ucp_address_t *)address.data();
    OK(ucp_ep_create(worker, &to_peer, &ep));
}

/* Rank 0 gives the wait status that rank 1 should end with. */
static inline void end_pair(int expected = 0) {
    stage = "the teardown";
    if (!expected) barrier();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    int status;
    if (!rank && (waitpid(child, &status, 0) != child || status != expected))
        FAIL("rank 1 ended with wait status %#x", status);
}
