/* What has been reported done arrives, whatever the sender does next and however busy the receiver is. */
#include "harness/pause.h"

typedef enum { FLUSH, FLUSH_WORKER, CLOSE, DESTROY } farewell_t;

static void say_farewell(farewell_t how) {
    if (how == FLUSH) OK(flush());
    if (how == FLUSH_WORKER) DONE(ucp_worker_flush_nbx(worker, &plain));
    if (how == CLOSE) DONE(ucp_ep_close_nbx(ep, &plain));
    if (how == DESTROY) ucp_worker_destroy(worker);
}

/* To a socket whose other end has closed, this brings a reset, which discards what that end has not yet delivered. */
static void provoke_a_reset(void) {
    ucs_status_ptr_t sending = isend(host_view("x", 1), 9);
    if (UCS_PTR_IS_PTR(sending)) ucp_request_free(sending);
}

/* Rank 1 sends more than a socket's receiving side holds, and exits while rank 0 is paused. */
static void leave_a_paused_receiver(farewell_t how, double seconds) {
    enum { MESSAGES = 128, SIZE = 8000 };
    ucs_status_ptr_t requests[MESSAGES];
    buffer_t bytes = rank ? filled(HOST, MESSAGES * SIZE, mine(0)) : blank(HOST, MESSAGES * SIZE);
    exchange(ep, 8);
    for (int i = 0; !rank && i < MESSAGES; i++) requests[i] = irecv(slice(bytes, i * SIZE, SIZE), 1);
    barrier();
    idle_barrier();
    if (rank) {
        usleep(20000);
        for (int i = 0; i < MESSAGES; i++) requests[i] = isend(slice(bytes, i * SIZE, SIZE), 1);
        for (int i = 0; i < MESSAGES; i++) DONE(requests[i]);
        say_farewell(how);
        exit(EXIT_SUCCESS);
    }
    pause_for(seconds);
    provoke_a_reset();
    for (int i = 0; i < MESSAGES; i++) DONE(requests[i]);
    EXPECT(bytes, theirs(0));
    outlive_peer();
    DROP(bytes);
}

CASE(delivery_after_a_flush, PAIR) { leave_a_paused_receiver(FLUSH, 0.1); }

CASE(delivery_after_a_worker_flush, PAIR) { leave_a_paused_receiver(FLUSH_WORKER, 0.1); }

CASE(delivery_after_a_close, PAIR) { leave_a_paused_receiver(CLOSE, 0.1); }

CASE(delivery_after_a_destroy, PAIR) { leave_a_paused_receiver(DESTROY, 0.1); }

static void connect_over_tcp(void) {
    setenv("UCX_TLS", "tcp", true);
    connect_ranks();
}

CASE(delivery_outlasts_a_long_pause, PAIR | ONCE | BARE, .proves = "tcp") {
    connect_over_tcp();
    leave_a_paused_receiver(DESTROY, 1.5);
}

/* The receiver does not call the library until the sender has gone, so its service thread must take the bytes. */
CASE(delivery_to_a_receiver_that_awaits_the_exit, PAIR | ONCE | BARE, .proves = "tcp") {
    enum { MESSAGES = 24, SIZE = 256 << 10 };
    connect_over_tcp();
    buffer_t bytes = rank ? filled(HOST, MESSAGES * SIZE, mine(0)) : blank(HOST, MESSAGES * SIZE);
    exchange(ep, 8);
    barrier();
    if (rank) {
        for (int i = 0; i < MESSAGES; i++) DONE(isend(slice(bytes, i * SIZE, SIZE), 1));
        say_farewell(DESTROY);
        exit(EXIT_SUCCESS);
    }
    outlive_peer();
    provoke_a_reset();
    for (int i = 0; i < MESSAGES; i++) DONE(irecv(slice(bytes, i * SIZE, SIZE), 1));
    EXPECT(bytes, theirs(0));
    DROP(bytes);
}

/* The flush passes while the message still awaits its receive, and the sender exits as soon as the send completes. */
CASE(delivery_of_a_send_that_completes_after_the_flush, PAIR) {
    buffer_t bytes = rank ? filled(HOST, MIB, mine(0)) : blank(HOST, MIB);
    exchange(ep, 8);
    ucs_status_ptr_t request = rank ? isend(bytes, 1) : NULL;
    if (rank) OK(flush());
    else await_arrival(1);
    barrier();
    if (rank) {
        DONE(request);
        exit(EXIT_SUCCESS);
    }
    request = irecv(bytes, 1);
    pause_for(0.1);
    provoke_a_reset();
    DONE(request);
    EXPECT(bytes, theirs(0));
    outlive_peer();
    DROP(bytes);
}

/* Rank 1 gives up on a send and closes by force, again and again. Whatever rank 0 is told was flushed must arrive. */
CASE(delivery_despite_the_receivers_forced_close, PAIR) {
    buffer_t unwanted = filled(HOST, MIB, mine(0)), word = blank(HOST, 48);
    exchange(ep, 8);
    close_with_peer(ep);
    for (unsigned round = 1; round <= 12; round++) {
        outcome_t failure = {0};
        ep = connect_peer(&failure);
        exchange(ep, 8);
        barrier();
        bool promised = false;
        /* In odd rounds the close comes first, and in even ones the two race. */
        if (!rank && round % 2) idle_barrier();
        if (rank) {
            ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, unwanted.data, unwanted.size, 0xDEAD, &plain);
            force_close(ep);
            REFUSED(finish(sending));
            if (round % 2) idle_barrier();
        } else {
            fill(word, mine(round));
            promised = landed(isend(word, round)) == UCS_OK;
        }
        if (swap_number(promised)) {
            DONE(irecv(word, round));
            EXPECT(word, theirs(round));
        }
        WAIT_UNTIL(rank || failure.calls);
        if (!rank) force_close(ep);
        barrier();
    }
    ep = connect_peer(NULL);
    DROP(unwanted), DROP(word);
}

/* Both ranks dial, send, flush and cut the link as fast as they can, so that every step meets every other. */
CASE(delivery_amid_reconnections, PAIR) {
    int rounds = scaled(400, 40000);
    exchange(ep, 8);
    ucp_worker_h usual = worker, fresh = new_worker(context, UCS_THREAD_MODE_SINGLE);
    void *address = swap_addresses(fresh);
    bool *promised = calloc(rounds, 1);
    unsigned seed = options.seed + rank;
    ucp_request_param_t rendezvous = with_flags(UCP_AM_SEND_FLAG_RNDV);
    worker = fresh;
    for (uint64_t round = 0; round < (uint64_t)rounds; round++) {
        extend_deadline();
        outcome_t failure;
        ucp_ep_h brief = connect_address(worker, address, &failure);
        for (int turns = rand_r(&seed) % 4 * 40; turns; turns--) ucp_worker_progress(worker);
        promised[round] = finish(ucp_tag_send_nbx(brief, &round, sizeof round, round, &plain)) == UCS_OK &&
                          finish(ucp_ep_flush_nbx(brief, &plain)) == UCS_OK;
        ucs_status_ptr_t unwanted = ucp_am_send_nbx(brief, 0, NULL, 0, "x", 1, &rendezvous);
        force_close(brief);
        finish(unwanted);
    }
    bool *owed = swap(promised, rounds);
    for (uint64_t round = 0, got; round < (uint64_t)rounds; round++) {
        if (!owed[round]) continue;
        DONE(irecv(host_view(&got, sizeof got), round));
        EQUAL(got, round);
    }
    barrier();
    worker = usual;
    ucp_worker_destroy(fresh);
    free(address), free(promised), free(owed);
}

/* Both ends of a connection close in order at once, each with bytes on their way. */
CASE(delivery_when_both_ends_close, PAIR) {
    for (unsigned round = 0; round < 20; round++) {
        buffer_t out = filled(HOST, 48, mine(round)), in = blank(HOST, 48);
        ucp_ep_h brief = connect_peer(NULL);
        exchange(brief, 8);
        barrier();
        ucs_status_ptr_t sending = ucp_tag_send_nbx(brief, out.data, out.size, 1, &plain);
        idle_barrier();
        ucs_status_ptr_t closing = ucp_ep_close_nbx(brief, &plain);
        DONE(sending);
        DONE(closing);
        DONE(irecv(in, 1));
        EXPECT(in, theirs(round));
        DROP(out), DROP(in);
    }
}
