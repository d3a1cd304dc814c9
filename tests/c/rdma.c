/* What only an RDMA link does. */
#include "harness/harness.h"
#include <sys/mman.h>

static void need_rdma(void) {
    exchange(ep, 8);
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&entry, 1, sizeof entry}};
    OK(ucp_ep_query(ep, &attr));
    if (strcmp(entry.transport_name, "rc_verbs")) skip("the ranks are not joined by RDMA");
}

/* The same address holds new pages for each message, which a kept registration would miss. */
CASE(rdma_remapped_buffer, PAIR | CARD, .proves = "verbs_rdma") {
    need_rdma();
    char *pages = NULL;
    for (int i = 0; i < 3; i++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | (pages ? MAP_FIXED : 0);
        CHECK((pages = mmap(pages, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0)) != MAP_FAILED);
        exchange_buffers(ep, host_view(pages, MIB), host_view(pages + MIB, MIB));
    }
    munmap(pages, 2 * MIB);
}

/* Too short to be worth registering, so only the application's registration can take it to RDMA. */
CASE(rdma_reuses_registration, PAIR | CARD, .proves = "verbs_rdma") {
    need_rdma();
    buffer_t out = blank(HOST, 70001), in = blank(HOST, 70001);
    ucp_mem_h memory = map_buffer(out);
    exchange_buffers(ep, out, in);
    OK(ucp_mem_unmap(context, memory));
    DROP(out), DROP(in);
}

/* With --lock-limit the card takes the first few of these and refuses the rest. */
CASE(rdma_many_registrations, PAIR | CARD, .proves = "verbs_rdma") {
    need_rdma();
    window_t windows[24];
    buffer_t out = blank(HOST, 4099), back = blank(HOST, 4099);
    for (unsigned i = 0; i < COUNT(windows); i++) {
        windows[i] = open_window(blank(HOST, out.size));
        fill(out, mine(i));
        /* Under that limit no card's key is packed, and the first access fetches it. */
        DONE(get(slice(back, 0, 8), windows[i], 0));
        OK(landed(put(out, windows[i], 0)));
        DONE(get(back, windows[i], 0));
        EXPECT(back, mine(i));
    }
    barrier();
    for (unsigned i = 0; i < COUNT(windows); i++) {
        EXPECT(windows[i].local, theirs(i));
        close_window(windows[i]);
    }
    DROP(out), DROP(back);
}

/* Rank 1 stays out of the library while rank 0 writes and reads its memory, inline, copied and in place. */
static void access_idle_target(window_t window, unsigned n) {
    buffer_t out = filled(HOST, MIB, mine(n)), back = blank(HOST, MIB);
    /* Whatever the ranks have asked of each other is answered by the end of these. */
    for (int i = 0; i < 3; i++) DONE(get(slice(back, 0, 8), window, 0));
    barrier();
    idle_barrier();
    const size_t cuts[] = {0, 8, 70001, MIB};
    for (int i = 0; !rank && i < 3; i++) {
        OK(landed(put(slice(out, cuts[i], cuts[i + 1] - cuts[i]), window, cuts[i])));
        DONE(get(slice(back, cuts[i], cuts[i + 1] - cuts[i]), window, cuts[i]));
    }
    idle_barrier();
    if (rank) EXPECT(window.local, theirs(n));
    else EXPECT(back, mine(n));
    DROP(out), DROP(back);
}

/* A revoked key breaks a queue pair, and the link must replace it. */
CASE(rdma_idle_target, PAIR | CARD, .proves = "verbs_rdma") {
    need_rdma();
    window_t revoked = open_window(blank(HOST, MIB)), kept = open_window(blank(HOST, MIB));
    access_idle_target(revoked, 0);
    OK(ucp_mem_unmap(context, revoked.memory));
    barrier();
    REFUSED(landed(put(slice(kept.local, 0, 4099), revoked, 0)));
    barrier();
    if (rank) EXPECT(revoked.local, theirs(0));
    ucp_rkey_destroy(revoked.key);
    access_idle_target(kept, 1);
    close_window(kept);
}

/* TCP still works, so only the cards can tell. */
CASE(rdma_link_lost, PAIR | CARD) {
    const char *cut = getenv("CONFORMANCE_CUT_LINK");
    if (!cut) skip("CONFORMANCE_CUT_LINK holds no command that cuts the ranks' RDMA link");
    need_rdma();
    outcome_t failure = {0};
    ucp_ep_h failing = connect_peer(&failure);
    window_t window = open_window(blank(HOST, MIB));
    buffer_t out = filled(HOST, MIB, mine(0)), in = blank(HOST, MIB), back = blank(HOST, MIB);
    DONE(get(back, window, 0));
    ucs_status_ptr_t sending = isend(out, 1);
    await_arrival(1);
    barrier();
    if (!rank) CHECK(system(cut) == 0);
    idle_barrier();
    ucs_status_ptr_t receiving = irecv(in, 1), getting = get(back, window, 0), putting = put(out, window, 0);
    REFUSED(finish(sending));
    REFUSED(finish(receiving));
    REFUSED(finish(getting));
    REFUSED(finish(putting));
    WAIT_UNTIL(failure.calls);
    EQUAL(failure.calls, 1);
    EXPECT_BLANK(in);
    force_close(failing), force_close(ep);
    ep = NULL;
}
