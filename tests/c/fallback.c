/* Cross-memory attach that stops working after it has been used. --refuse-cma refuses it from the start. */
#include "harness/harness.h"

static void use_every_bulk_operation(window_t window) {
    buffer_t out = filled(HOST, MIB, mine(0)), back = blank(HOST, MIB);
    OK(landed(put(out, window, 0)));
    DONE(get(back, window, 0));
    EXPECT(back, mine(0));
    exchange(ep, 2 * MIB + 1);
    DROP(out), DROP(back);
}

/* The refusal comes while a long message is under way. */
static void lose_cma(bool on_this_rank) {
    window_t window = open_window(blank(HOST, MIB));
    use_every_bulk_operation(window);
    buffer_t out = filled(HOST, 24 * MIB, mine(1)), in = blank(HOST, 24 * MIB);
    barrier();
    ucs_status_ptr_t sending = isend(out, 1);
    await_arrival(1);
    ucs_status_ptr_t receiving = irecv(in, 1);
    if (on_this_rank) refuse_cma();
    DONE(receiving);
    DONE(sending);
    EXPECT(in, theirs(1));
    begin_round(HOST, HOST);
    use_every_bulk_operation(window);
    close_window(window);
    DROP(out), DROP(in);
}

CASE(fallback_cma_refused_midway, PAIR | ONCE, .proves = "cma shm fallback") { lose_cma(true); }

CASE(fallback_cma_refused_on_one_side, PAIR | ONCE, .proves = "cma fallback") { lose_cma(rank == 1); }
