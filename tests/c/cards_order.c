/* What has completed is visible, however late the cards are. */
#include "harness/cards.h"
#include "harness/extensions.h"

/* Longer than the deadline, so that nothing lands by itself. */
static const char never[] = "lateness 1000000000";

static void exit_after(bool closes) {
    connect_ranks();
    exchange(ep, 8);
    buffer_t out = filled(HOST, 64, mine(0)), in = blank(HOST, 64);
    barrier();
    tell_cards("delay 100000");
    if (rank) {
        DONE(isend(out, 1));
        DONE(closes ? ucp_ep_close_nbx(ep, &plain) : ucp_ep_flush_nbx(ep, &plain));
        _exit(EXIT_SUCCESS);
    }
    outlive_peer();
    DONE(irecv(in, 1));
    EXPECT(in, theirs(0));
}

CASE(cards_flush_awaits_the_peers_card, ON_CARDS) { exit_after(false); }

CASE(cards_close_awaits_the_peers_card, ON_CARDS) { exit_after(true); }

/* The target hears of the flush through the harness's own channel, which no card orders. */
static void flush_puts(kind_t kind) {
    use_cards("infiniband 2");
    tell_cards(never);
    connect_ranks();
    window_t windows[] = {open_window(blank(kind, 4 * MIB)), open_window(blank(HOST, 4 * MIB))};
    static const size_t lengths[] = {8, 8, 4099, 70001, 4 * MIB, 4 * MIB};
    for (unsigned n = 0; n < COUNT(lengths); n++) {
        buffer_t out = filled(HOST, lengths[n], mine(n));
        ucs_status_ptr_t first = put(out, windows[0], 0), second = put(out, windows[1], 0);
        OK(flush());
        if (!n) barrier();
        idle_barrier();
        for (int i = 0; i < 2; i++) EXPECT(slice(windows[i].local, 0, out.size), theirs(n));
        DONE(first);
        DONE(second);
        DROP(out);
        await_rails();
    }
    CHECK(bytes_of(0) >= 4 * MIB && bytes_of(1) >= 4 * MIB);
    close_window(windows[0]), close_window(windows[1]);
}

CASE(cards_flushed_puts_are_visible, ON_CARDS, .proves = "verbs_rdma") { flush_puts(HOST); }

CASE(cards_flushed_puts_are_visible_on_a_gpu, ON_CARDS | GPU, .proves = "verbs_rdma") {
    gpu_start();
    flush_puts(DEVICE);
}

/* Half of the message is written through the card that does not carry the word that it is complete. */
CASE(cards_written_message_is_visible, ON_CARDS, .proves = "verbs_rdma") {
    setenv("UCX_RNDV_SCHEME", "put_zcopy", true);
    use_cards("infiniband 2");
    tell_cards(never);
    connect_ranks();
    buffer_t buffer = blank(HOST, 4 * MIB);
    for (unsigned n = 0; n < 2; n++) {
        if (!rank) fill(buffer, mine(n));
        DONE((rank ? irecv : isend)(buffer, 1));
        if (rank) EXPECT(buffer, theirs(n));
        await_rails();
    }
    CHECK(bytes_of(0) >= 2 * MIB && bytes_of(1) >= 2 * MIB);
}

/* The copy is queued before the bytes arrive, so the driver has had no occasion to order them. */
CASE(cards_stream_sees_what_was_received, ON_CARDS | GPU, .proves = "verbs_rdma") {
    enum { NON_BLOCKING = 1 };
    setenv("FERRYWIRE_SIM_WRITE_ORDERING", "none", true);
    tell_cards(never);
    gpu_start();
    connect_ranks();
    ferrywire_stream_t stream = {0};
    CU(cuStreamCreate, &stream.handle, NON_BLOCKING);
    buffer_t out = filled(DEVICE, MIB, mine(0)), in = blank(DEVICE, MIB), seen = blank(DEVICE, MIB);
    ucs_status_ptr_t receiving = EXTENSION(ferrywire_tag_recv_on, stream, ep, in.data, in.size, 1, ALL_BITS, &plain);
    CU(cuMemcpyAsync, seen.data, in.data, in.size, stream.handle);
    barrier();
    DONE(isend(out, 1));
    DONE(receiving);
    CU(cuStreamSynchronize, stream.handle);
    EXPECT(seen, theirs(0));
}
