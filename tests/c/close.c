/* Closing endpoints, and peers that leave or die. */
#include "harness/harness.h"
#include <signal.h>

/* A flushing close delivers all that was sent before it. */
static void send_and_close(size_t size) {
    enum { MESSAGES = 40 };
    ucp_ep_h closing = connect_peer(NULL);
    buffer_t out = filled(from, MESSAGES * size, mine(0)), in = blank(to, MESSAGES * size);
    ucs_status_ptr_t sending[MESSAGES], receiving[MESSAGES];
    /* One direction only: a connection made by socket address ends for both sides at once. */
    bool sends = rank == 0, receives = peer == 0;
    for (int i = 0; receives && i < MESSAGES; i++) receiving[i] = irecv(slice(in, i * size, size), 1);
    for (int i = 0; sends && i < MESSAGES; i++)
        sending[i] = ucp_tag_send_nbx(closing, out.data + i * size, size, 1, &plain);
    if (sends) DONE(ucp_ep_close_nbx(closing, &plain));
    for (int i = 0; receives && i < MESSAGES; i++) DONE(receiving[i]);
    for (int i = 0; sends && i < MESSAGES; i++) DONE(sending[i]);
    if (receives) EXPECT(in, theirs(0));
    barrier();
    if (!sends) finish(ucp_ep_close_nbx(closing, &plain));
    DROP(out), DROP(in);
}

CASE(close_flushes, UCX | KINDS) { send_and_close(48); }

/* Stock UCX crashes here when the endpoint leads to its own worker. */
CASE(close_flushes_rendezvous, KINDS) { send_and_close(70001); }

/* A forced close ends what is outstanding, once each, and leaves other endpoints working. */
CASE(close_forced, UCX | PAIR | KINDS) {
    outcome_t failure = {0}, sent = {0}, streamed = {0};
    ucp_ep_h closing = connect_peer(&failure);
    exchange(closing, 288);
    buffer_t out = filled(from, MIB, mine(0)), in = blank(to, 288);
    ucp_request_param_t send = noting_send(&sent), receive = noting_length(&streamed);
    if (!rank) {
        ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(closing, out.data, out.size, 0xC105E, &send);
        ucs_status_ptr_t receiving = ucp_stream_recv_nbx(closing, in.data, in.size, &streamed.length, &receive);
        barrier();
        force_close(closing);
        STATUS(finish(sending), UCS_ERR_CANCELED);
        REFUSED(finish(receiving));
    } else {
        barrier();
    }
    exchange(ep, 70001);
    if (rank) force_close(closing);
    else EQUAL(sent.calls, 1);
    EXPECT_BLANK(in);
    DROP(out), DROP(in);
}

CASE(close_and_reconnect, UCX) {
    for (int i = 0; i < 5; i++) {
        close_with_peer(ep);
        ep = connect_peer(NULL);
        exchange(ep, i % 2 ? 70001 : 8);
    }
}

/* Sends that completed still arrive, though the sender has cleaned up and gone before they are read. */
CASE(close_sender_leaves_first, PAIR | KINDS) {
    enum { MESSAGES = 50, SIZE = 48 };
    buffer_t bytes = rank ? filled(from, MESSAGES * SIZE, mine(0)) : blank(to, MESSAGES * SIZE);
    exchange(ep, 8);
    barrier();
    if (rank) {
        for (int i = 0; i < MESSAGES; i++) DONE(isend(slice(bytes, i * SIZE, SIZE), 1));
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
        exit(EXIT_SUCCESS);
    }
    outlive_peer();
    for (int i = 0; i < MESSAGES; i++) DONE(irecv(slice(bytes, i * SIZE, SIZE), 1));
    EXPECT(bytes, theirs(0));
    DROP(bytes);
}

/* Rank 1 stops calling the library, and waits to be killed. */
static void await_death(void) {
    barrier();
    idle_barrier();
    while (rank) pause();
}

CASE(peer_death_fails_sends, UCX | PAIR | KINDS) {
    outcome_t failure = {0}, sent = {0};
    ucp_ep_h watched = connect_peer(&failure);
    exchange(watched, 288);
    await_death();
    buffer_t out = filled(from, 4 * MIB, mine(0));
    ucp_request_param_t param = noting_send(&sent);
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(watched, out.data, out.size, 1, &param);
    kill_peer();
    REFUSED(finish(sending));
    WAIT_UNTIL(failure.calls);
    REFUSED(failure.status);
    REFUSED(finish(ucp_tag_send_nbx(watched, out.data, 8, 1, &plain)));
    force_close(watched);
    progress_for(0.01);
    EQUAL(failure.calls, 1);
    EQUAL(sent.calls, 1);
    DROP(out);
}

/* With no error handling asked for, nothing hangs either, and the survivor's other endpoints work. */
CASE(peer_death_fails_every_request, PAIR | KINDS) {
    window_t window = open_window(blank(to, MIB));
    buffer_t out = filled(from, 4 * MIB, mine(0)), in = blank(to, 4 * MIB), streamed = blank(to, 8);
    exchange(ep, 288);
    if (rank) CHECK(is_pending(isend(out, 2)));
    else await_arrival(2);
    await_death();
    size_t length;
    ucp_request_param_t rendezvous = with_flags(UCP_AM_SEND_FLAG_RNDV);
    ucs_status_ptr_t doomed[] = {
        isend(out, 1),
        ucp_am_send_nbx(ep, 0, NULL, 0, out.data, out.size, &rendezvous),
        ucp_stream_recv_nbx(ep, streamed.data, streamed.size, &length, &plain),
    };
    kill_peer();
    for (size_t i = 0; i < COUNT(doomed); i++) REFUSED(finish(doomed[i]));
    /* The announced message died with its sender: the receive fails, or finds nothing to match. */
    ucs_status_ptr_t receiving = irecv(in, 2);
    if (is_pending(receiving)) ucp_request_cancel(worker, receiving);
    REFUSED(finish(receiving));
    REFUSED(landed(put(slice(out, 0, MIB), window, 0)));
    REFUSED(finish(get(slice(in, 0, MIB), window, 0)));
    ucp_rkey_destroy(window.key);
    OK(ucp_mem_unmap(context, window.memory));
    finish(ucp_ep_close_nbx(ep, &plain));
    ep = NULL;
    DROP(window.local), DROP(out), DROP(in), DROP(streamed);
}

CASE(peer_death_while_idle, PAIR) {
    outcome_t failure = {0};
    ucp_ep_h watched = connect_peer(&failure);
    exchange(ep, 8);
    await_death();
    kill_peer();
    WAIT_UNTIL(failure.calls);
    force_close(watched);
    EQUAL(failure.calls, 1);
}

CASE(peer_death_spares_other_peers, PAIR | ONCE, .proves = "shm self") {
    outcome_t failure = {0};
    ucp_ep_h watched = connect_peer(&failure);
    exchange(watched, 288);
    await_death();
    kill_peer();
    WAIT_UNTIL(failure.calls);
    force_close(watched);
    peer = rank;
    ucp_ep_h to_self = connect_peer(NULL);
    exchange(to_self, 70001);
    close_with_peer(to_self);
}

CASE(peer_paused_survives, PAIR) {
    outcome_t failure = {0};
    ucp_ep_h watched = connect_peer(&failure);
    pid_t other = swap_number(getpid());
    buffer_t out = filled(HOST, MIB, mine(0)), in = blank(HOST, MIB);
    ucs_status_ptr_t receiving = irecv(in, 1), sending = ucp_tag_send_nbx(watched, out.data, out.size, 1, &plain);
    if (!rank) {
        CHECK(kill(other, SIGSTOP) == 0);
        progress_for(0.05);
        CHECK(kill(other, SIGCONT) == 0);
    }
    DONE(sending);
    DONE(receiving);
    EXPECT(in, theirs(0));
    EQUAL(failure.calls, 0);
    close_with_peer(watched);
    DROP(out), DROP(in);
}

/* The sender takes its buffer back and changes it, when the receiver has the offer but has not seen the close. */
CASE(close_forced_takes_the_buffer_back, PAIR | KINDS) {
    buffer_t bytes = rank ? filled(from, 4 * MIB, mine(0)) : blank(to, 4 * MIB);
    exchange(ep, 8);
    ucs_status_ptr_t sending = rank ? isend(bytes, 1) : NULL;
    if (!rank) await_arrival(1);
    barrier();
    idle_barrier();
    if (rank) {
        force_close(ep);
        REFUSED(finish(sending));
        fill(bytes, mine(1));
    }
    idle_barrier();
    if (!rank) REFUSED(finish(irecv(bytes, 1))), force_close(ep);
    barrier();
    ep = connect_peer(NULL);
    DROP(bytes);
}
