/* Two forked ranks and the socket pair between them. Rank 1 never outlives rank 0. */
#include "harness.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

int rank, peer;

static int channel = -1;
static pid_t child;
static bool gone;

void fork_ranks(void) {
    if (options.self) return;
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    child = fork_helper();
    rank = child == 0;
    peer = !rank;
    channel = ends[rank];
    close(ends[peer]);
}

pid_t fork_helper(void) {
    pid_t parent = getpid(), helper = fork();
    CHECK(helper >= 0);
    if (helper) return helper;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The parent may have died already. It shows as 0 from another PID namespace. */
    if (getppid() && getppid() != parent) _exit(EXIT_FAILURE);
    extend_deadline();
    return 0;
}

int await_helper(pid_t helper) {
    int status;
    CHECK(waitpid(helper, &status, 0) == helper);
    return status;
}

static int reap(void) {
    gone = true;
    return await_helper(child);
}

void kill_peer(void) {
    CHECK(child > 0 && kill(child, SIGKILL) == 0);
    EQUAL(reap(), SIGKILL);
}

void outlive_peer(void) {
    int status = reap();
    if (status) FAIL("rank 1 ended with wait status %#x", status);
}

bool peer_is_gone(void) { return gone; }

void join_ranks(void) {
    if (rank) exit(EXIT_SUCCESS);
    if (child && !gone) outlive_peer();
}

static __attribute__((noreturn)) void lose_peer(void) {
    fail_at(last_step, "the other rank has ended (wait status %#x)", rank ? 0 : reap());
}

/* Blobs are far smaller than the socket's buffer, so both ranks can send before they receive. */
static void trade(const void *out, size_t out_size, void *in, size_t in_size, bool progressing) {
    if (options.self || gone) {
        memmove(in, out, in_size);
        return;
    }
    if (send(channel, out, out_size, MSG_NOSIGNAL) != (ssize_t)out_size) lose_peer();
    for (size_t got = 0; got < in_size;) {
        ssize_t count = recv(channel, (char *)in + got, in_size - got, progressing ? MSG_DONTWAIT : 0);
        if (count == 0) lose_peer();
        if (count > 0) got += count;
        else if (progressing) progress();
    }
}

void barrier(void) { swap_number(0); }

void idle_barrier(void) {
    uint64_t token = 0;
    trade(&token, sizeof token, &token, sizeof token, false);
}

void await_rank_1(void) {
    char token = 0;
    trade(&token, rank, &token, !rank, false);
}

uint64_t swap_number(uint64_t number) {
    trade(&number, sizeof number, &number, sizeof number, true);
    return number;
}

void *swap(const void *data, size_t size) {
    size_t their_size = swap_number(size);
    void *blob = malloc(their_size);
    trade(data, size, blob, their_size, true);
    return blob;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}
