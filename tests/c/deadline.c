/* Timeouts, and sends that are taken back. Either the message arrives, or it never does. */
#include "harness/extensions.h"
#include <signal.h>
#include <sys/wait.h>

static ucs_status_ptr_t send_sync(buffer_t out, ucp_tag_t tag) {
    return ucp_tag_send_sync_nbx(ep, out.data, out.size, tag, &plain);
}

static bool is_on_this_machine(void) {
    char path[1024];
    OK(EXTENSION(ferrywire_ep_explain, ep, NULL, 0, path, sizeof path));
    return !strstr(path, "not shm");
}

static bool goes_by(buffer_t out, const char *wanted) {
    char path[1024];
    OK(EXTENSION(ferrywire_ep_explain, ep, out.data, out.size, path, sizeof path));
    return !strncmp(path, wanted, strlen(wanted));
}

static void stop(pid_t child) {
    CHECK(!kill(child, SIGSTOP) && waitpid(child, NULL, WUNTRACED) == child);
}

CASE(deadline_ends_only_what_is_unmatched, KINDS) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size), unused = blank(to, size);
        double start = now();
        ucs_status_ptr_t unwanted = send_sync(out, 1), unanswered = irecv(unused, 2);
        TIME_OUT(unwanted, 0.005);
        TIME_OUT(unanswered, 1e9);
        TIME_OUT(unanswered, 0.005);
        STATUS(finish(unanswered), UCS_ERR_TIMED_OUT);
        CHECK(now() - start >= 0.005);
        STATUS(finish(unwanted), UCS_ERR_TIMED_OUT);
        barrier();

        /* The same tags again: the old message is gone, and the old receive takes nothing. */
        fill(out, mine(1));
        ucs_status_ptr_t sending = send_sync(out, 2);
        TIME_OUT(sending, 1e300);
        DONE(irecv(in, 2));
        DONE(sending);
        CHECK(!ucp_tag_probe_nb(worker, 1, ALL_BITS, false, &(ucp_tag_recv_info_t){0}));
        EXPECT(in, theirs(1));
        EXPECT_BLANK(unused);
        barrier();
        DROP(out), DROP(in), DROP(unused);
    }
}

/* A local rank 1 is paused, and another does not progress, until rank 0 has given up three times, and has its receive posted all along. */
CASE(deadline_needs_no_help_from_the_peer, PAIR | KINDS) {
    exchange(ep, 8);
    bool local = is_on_this_machine();
    buffer_t out = filled(from, MIB, mine(0)), in = blank(to, MIB);
    if (goes_by(out, "verbs")) skip("a card may be reading the buffer, so only the peer can give it back");
    ucs_status_ptr_t receiving = rank && local ? irecv(in, 1) : NULL;
    pid_t other = swap_number(getpid());
    idle_barrier();
    if (!rank && local) stop(other);
    for (int attempt = 0; !rank && attempt < (local ? 3 : 1); attempt++) {
        ucs_status_ptr_t sending = send_sync(slice(out, 0, attempt == 1 ? 8 : MIB), 1);
        TIME_OUT(sending, 0.001);
        STATUS(finish(sending), UCS_ERR_TIMED_OUT);
    }
    if (!rank && local) CHECK(!kill(other, SIGCONT));
    idle_barrier();
    exchange(ep, 8);
    EXPECT_BLANK(in);
    barrier();
    if (rank) {
        DONE(local ? receiving : irecv(in, 1));
        EXPECT(in, theirs(1));
    } else {
        fill(out, mine(1));
        DONE(isend(out, 1));
    }
    DROP(out), DROP(in);
}

/* Rank 1 is paused with its receives posted, so it matches both offers before it reads that they were withdrawn. */
CASE(deadline_fails_a_receive_that_matches_too_late, PAIR) {
    exchange(ep, 8);
    buffer_t out = filled(HOST, MIB, mine(0)), in = blank(HOST, MIB);
    if (is_on_this_machine()) skip("a local sender revokes its offer, so nothing matches it");
    if (!goes_by(out, "tcp")) skip("the peer may be reading the buffer, so only it can give that back");
    ucs_status_ptr_t roomy = rank ? irecv(in, 1) : NULL, empty = rank ? irecv(slice(in, 0, 0), 2) : NULL;
    pid_t other = swap_number(getpid());
    idle_barrier();
    if (!rank) {
        stop(other);
        for (ucp_tag_t tag = 1; tag <= 2; tag++) {
            ucs_status_ptr_t sending = send_sync(out, tag);
            TIME_OUT(sending, 0.001);
            STATUS(finish(sending), UCS_ERR_TIMED_OUT);
        }
        CHECK(!kill(other, SIGCONT));
    } else {
        STATUS(finish(roomy), UCS_ERR_CANCELED);
        STATUS(finish(empty), UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_BLANK(in);
    }
    barrier();
    exchange(ep, 8);
    DROP(out), DROP(in);
}

/* Both sides must agree on every message, whichever wins. */
CASE(cancel_races_with_the_match, PAIR) {
    srand(options.seed + rank);
    for (unsigned round = 0; round < 300; round++) {
        size_t size = round % 2 ? 600 * KIB : 8;
        buffer_t out = filled(HOST, size, mine(round)), in = blank(HOST, size);
        ucs_status_ptr_t sending = send_sync(out, 1), receiving = NULL;
        outcome_t outcome;
        int cancel_at = rand() % 40, post_at = rand() % 40;
        for (int step = 0; step < 40; step++) {
            if (step == cancel_at) ucp_request_cancel(worker, sending);
            if (step == post_at) receiving = irecv_masked(in, 1, ALL_BITS, &outcome);
            progress();
        }
        ucs_status_t sent = finish(sending);
        CHECK(sent == UCS_OK || sent == UCS_ERR_CANCELED);
        barrier();
        bool delivered = swap_number(sent == UCS_OK);
        if (!delivered) ucp_request_cancel(worker, receiving);
        STATUS(finish(receiving), delivered ? UCS_OK : UCS_ERR_CANCELED);
        if (delivered) EXPECT(in, theirs(round));
        else EXPECT_BLANK(in);
        barrier();
        DROP(out), DROP(in);
    }
    exchange(ep, 8);
}

CASE(deadline_wakes_a_sleeper, ONCE | SILENT, .features = UCP_FEATURE_WAKEUP) {
    buffer_t in = blank(HOST, 8);
    ucs_status_ptr_t receiving = irecv(in, 1);
    STATUS(EXTENSION(ferrywire_request_set_timeout, worker, receiving, 0.0 / 0.0), UCS_ERR_INVALID_PARAM);
    TIME_OUT(receiving, 0.05);
    while (is_pending(receiving))
        if (!ucp_worker_progress(worker) && is_pending(receiving)) OK(ucp_worker_wait(worker));
    STATUS(finish(receiving), UCS_ERR_TIMED_OUT);
    DROP(in);
}
