/* A worker with more local peers than it keeps sockets for, or polls. Rank 1 holds those peers. */
#include "harness/harness.h"
#include <poll.h>

enum { PEERS = 60 };

static ucp_worker_h peers[PEERS];
static ucp_ep_h endpoints[PEERS];
static outcome_t failures[PEERS];

static void connect_all(void) {
    setenv("UCX_TLS", "shm", true);
    start_library();
    for (int i = 0; i < PEERS; i++) {
        peers[i] = rank ? new_worker(context, UCS_THREAD_MODE_SINGLE) : worker;
        void *address = swap_addresses(peers[i]);
        endpoints[i] = connect_address(peers[i], address, rank ? NULL : &failures[i]);
        free(address);
    }
}

static ucs_status_ptr_t send_to(int i, buffer_t out) {
    return ucp_tag_send_nbx(endpoints[i], out.data, out.size, i, &plain);
}

static void exchange_with(int i, size_t size) {
    buffer_t out = filled(HOST, size, mine(i)), in = blank(HOST, size);
    progress_also(rank ? peers[i] : NULL);
    ucs_status_ptr_t sending = send_to(i, out);
    DONE(ucp_tag_recv_nbx(peers[i], in.data, size, i, ALL_BITS, &plain));
    DONE(sending);
    EXPECT(in, theirs(i));
    DROP(out), DROP(in);
}

static void sleep_once(void) {
    int event;
    OK(ucp_worker_get_efd(worker, &event));
    if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK) poll(&(struct pollfd){event, POLLIN}, 1, -1);
}

static void end_all(void) {
    barrier();
    progress_also(NULL);
    for (int i = 0; rank && i < PEERS; i++) ucp_worker_destroy(peers[i]);
}

CASE(many_peers_take_few_descriptors_and_little_memory, PAIR | ONCE | BARE, .proves = "shm") {
    int before = open_descriptors();
    connect_all();
    for (int i = 0; i < PEERS; i++) exchange_with(i, 8000);
    CHECK(rank || (open_descriptors() <= before + 16 && ring_memory() <= PEERS * 24 * KIB));
    for (int i = 0; i < PEERS; i++)
        for (int lap = 0; lap < 100; lap++) exchange_with(i, 8000);
    /* Each of rank 1's workers has a budget of its own, and half of their rings' pages count here. */
    CHECK(rank || ring_memory() <= (5 * MIB + PEERS * 264 * KIB) / 2);
    end_all();
}

/* Rank 0 spends its budget on some peers. When they have been idle for a while, it gives their pages back. */
CASE(many_peers_give_memory_back, PAIR | ONCE | BARE, .proves = "shm") {
    enum { BUSY = 20, MESSAGES = 50 };
    connect_all();
    buffer_t bytes = rank ? blank(HOST, 4000) : filled(HOST, 4000, mine(0));
    for (int round = 0; round < 2; round++) {
        ucs_status_ptr_t sending[BUSY * MESSAGES];
        for (int i = 0; !rank && i < BUSY * MESSAGES; i++) sending[i] = send_to(i / MESSAGES, bytes);
        idle_barrier();
        for (int i = 0; i < BUSY * MESSAGES; i++) {
            progress_also(rank ? peers[i / MESSAGES] : NULL);
            DONE(rank ? ucp_tag_recv_nbx(peers[i / MESSAGES], bytes.data, bytes.size, i / MESSAGES, ALL_BITS, &plain) : sending[i]);
            EXPECT(bytes, rank ? theirs(0) : mine(0));
        }
        size_t most = ring_memory();
        barrier();
        for (bool is_held = !round; is_held;) {
            for (int i = 0; i < BUSY; i++) ucp_worker_progress(peers[i]);
            is_held = !rank && ring_memory() > most - 64 * KIB;
            is_held |= swap_number(is_held);
        }
    }
    end_all();
    DROP(bytes);
}

/* Their rings have gone cold by then. Half of the messages find rank 0 polling, and half asleep. */
CASE(many_peers_are_heard_after_a_pause, PAIR | ONCE | BARE, .features = UCP_FEATURE_WAKEUP, .proves = "shm") {
    connect_all();
    for (int i = 0; i < PEERS; i++) exchange_with(i, 8);
    barrier();
    progress_for(0.1);
    for (int i = 0; i < PEERS; i++) {
        buffer_t bytes = rank ? filled(HOST, 48, mine(i)) : blank(HOST, 48);
        if (rank) usleep(1000);
        ucs_status_ptr_t request = rank ? send_to(i, bytes) : irecv(bytes, i);
        while (!rank && i >= PEERS / 2 && is_pending(request)) sleep_once();
        DONE(request);
        EXPECT(bytes, rank ? mine(i) : theirs(i));
        DROP(bytes);
    }
    end_all();
}

CASE(many_peers_die_while_the_worker_sleeps, PAIR | ONCE | BARE, .features = UCP_FEATURE_WAKEUP, .proves = "shm") {
    connect_all();
    for (int i = 0; i < PEERS; i++) exchange_with(i, 8);
    barrier();
    while (rank) pause();
    double since = now();
    kill_peer();
    for (int i = 0; i < PEERS; i++) {
        for (last_step = HERE; !failures[i].calls;) sleep_once();
        EQUAL(failures[i].calls, 1);
    }
    expect_within(1, since, "noticing the deaths");
}
