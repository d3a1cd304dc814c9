/* Which card carries the bytes, and how a site's settings reach it. */
#include "harness/cards.h"
#include <sched.h>

/* On the simulated machine, the card that shares a PCIe switch with a GPU. */
static int beside(int gpu) { return 7 - gpu; }

static void start_gpu(int gpu) {
    setenv("FERRYWIRE_SIM_TOPOLOGY", "abcdefgh", true);
    setenv("CUDA_VISIBLE_DEVICES", (char[]){'0' + gpu, 0}, true);
    gpu_start();
    from = to = DEVICE;
}

/* As in most MPI programs, a rank chooses its GPU after the library has started. */
CASE(cards_eight_ranks_use_their_nearest, ON_CARDS | GPU, .proves = "verbs_rdma") {
    use_cards("infiniband 8");
    pid_t pairs[4];
    for (int pair = 0; !rank && pair < 4; pair++) {
        if ((pairs[pair] = fork_helper())) continue;
        fork_ranks();
        connect_ranks();
        int gpu = pair + 4 * rank;
        start_gpu(gpu);
        exchange(ep, 4 * MIB);
        barrier();
        for (int card = 0; card < 8; card++) EQUAL(bytes_of(card) / MIB, card == beside(gpu) ? 8 : 0);
        stop_library();
        join_ranks();
        exit(EXIT_SUCCESS);
    }
    for (int pair = 0; !rank && pair < 4; pair++) EQUAL(await_helper(pairs[pair]), 0);
}

/* The nearest cards cannot reach each other, so like cards must do. */
CASE(cards_on_isolated_rails, ON_CARDS | GPU, .proves = "verbs_rdma") {
    use_cards("infiniband 8");
    tell_cards("isolate rails");
    connect_ranks();
    start_gpu(5 * rank);
    exchange(ep, MIB);
    unsigned long before = carried_by("verbs_rdma");
    exchange(ep, MIB);
    EQUAL(carried_by("verbs_rdma"), before + 1);
}

/* The even processors are beside cards 4 to 7, and the odd ones beside the others. */
CASE(cards_host_memory_stays_on_its_node, ON_CARDS, .proves = "verbs_rdma") {
    cpu_set_t allowed, one;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    int cpu = 0;
    while (cpu < CPU_SETSIZE && !(CPU_ISSET(cpu, &allowed) && cpu % 2 == rank)) cpu++;
    if (swap_number(cpu == CPU_SETSIZE) || cpu == CPU_SETSIZE) skip("the case needs an even and an odd processor");
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    use_cards("infiniband 8");
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
    exchange(ep, 4 * MIB);
    for (int card = 0; card < 4; card++) EQUAL(bytes_of(card + 4 * rank), 0);
}

/* Ranks that are bound to no core take turns by their place on the host. */
CASE(cards_ties_are_spread, ON_CARDS, .proves = "verbs_rdma") {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed)) skip("the case needs processors 0 and 1");
    use_cards("infiniband 4");
    for (int place = 0; place < 4; place++) {
        setenv("SLURM_LOCALID", (char[]){'0' + place, 0}, true);
        connect_ranks();
        exchange(ep, MIB);
        stop_library();
        int used = 0;
        for (int card = 0; card < 4; card++) used += bytes_of(card) >= MIB;
        EQUAL(used, place + 1);
    }
}

static void connect_with(const char *const settings[]) {
    for (; *settings; settings++) putenv((char *)*settings);
    connect_ranks();
    exchange(ep, MIB);
}
#define CONNECT_WITH(...) connect_with((const char *[]){__VA_ARGS__, NULL})

/* The first entry of the simulated partition table is one in which no two ports can talk. */
CASE(cards_infiniband_settings, ON_CARDS, .proves = "verbs_rdma") {
    tell_cards("partition");
    CONNECT_WITH("UCX_IB_PKEY=auto");
    EQUAL(cards("count pkey"), 0x8001);
    EQUAL(cards("count service level"), 0);
    EQUAL(cards("count retries"), 7);
    EQUAL(cards("count relaxed registrations"), cards("count registrations"));
    stop_library();
    uint64_t relaxed = cards("count relaxed registrations");
    CONNECT_WITH("UCX_IB_PKEY=0x2", "UCX_IB_SL=5", "UCX_RC_TIMEOUT=4.3s", "UCX_RC_RETRY_COUNT=3",
                 "UCX_IB_PCI_RELAXED_ORDERING=n");
    EQUAL(cards("count pkey"), 0x8002);
    EQUAL(cards("count service level"), 5);
    EQUAL(cards("count timeout"), 20);
    EQUAL(cards("count retries"), 3);
    EQUAL(cards("count relaxed registrations"), relaxed);
}

CASE(cards_roce_settings, ON_CARDS, .proves = "verbs_rdma") {
    tell_cards("roce 2");
    CONNECT_WITH("UCX_IB_GID_INDEX=auto");
    EQUAL(cards("count gid index"), 2);
    EQUAL(cards("count traffic class"), 106);
    stop_library();
    CONNECT_WITH("UCX_IB_GID_INDEX=3", "UCX_IB_TRAFFIC_CLASS=160", "UCX_IB_SL=3");
    EQUAL(cards("count gid index"), 3);
    EQUAL(cards("count traffic class"), 160);
    EQUAL(cards("count service level"), 3);
}

/* The ranks' addresses at index 3 share 22 bits. */
CASE(cards_settings_that_rule_a_port_out, ON_CARDS, .proves = "tcp verbs_rdma") {
    tell_cards("roce 2");
    CONNECT_WITH("UCX_TLS=rc,tcp", "UCX_IB_GID_INDEX=9");
    CHECK(carried_by("tcp"));
    stop_library();
    CONNECT_WITH("UCX_IB_GID_INDEX=3", "UCX_IB_ROCE_LOCAL_SUBNET=y");
    CHECK(carried_by("tcp"));
    stop_library();
    CONNECT_WITH("UCX_IB_ROCE_SUBNET_PREFIX_LEN=22");
    CHECK(carried_by("verbs_rdma"));
    stop_library();
    tell_cards("infiniband 2");
    tell_cards("partition");
    CONNECT_WITH("UCX_IB_GID_INDEX=auto", "UCX_IB_PKEY=0x9");
    CHECK(carried_by("tcp"));
    stop_library();
    CONNECT_WITH(rank ? "UCX_IB_PKEY=0x1" : "UCX_IB_PKEY=0x2");
    CHECK(carried_by("tcp"));
}

/* How many cards carry a long message, and how many a long put. */
static void count_rails(int for_messages, int for_puts) {
    window_t window = open_window(blank(HOST, 4 * MIB));
    buffer_t out = filled(HOST, 4 * MIB, mine(0));
    exchange(ep, 4 * MIB);
    OK(landed(put(out, window, 0)));
    await_rails();
    for (int is_put = 0; is_put < 2; is_put++) {
        uint64_t before[] = {bytes_of(0), bytes_of(1)};
        barrier();
        if (is_put) OK(landed(put(out, window, 0)));
        else exchange(ep, 4 * MIB);
        barrier();
        EQUAL((bytes_of(0) - before[0] >= MIB) + (bytes_of(1) - before[1] >= MIB), is_put ? for_puts : for_messages);
    }
    EXPECT(window.local, theirs(0));
    close_window(window), DROP(out);
    stop_library();
}

CASE(cards_rail_settings, ON_CARDS, .proves = "verbs_rdma") {
    use_cards("infiniband 2");
    CONNECT_WITH("SLURM_LOCALID=0", "UCX_MAX_RNDV_RAILS=1");
    count_rails(1, 2);
    CONNECT_WITH("UCX_MAX_RNDV_RAILS=4", "UCX_MAX_RMA_RAILS=1");
    count_rails(2, 1);
}

CASE(cards_gpu_direct, ON_CARDS | GPU, .proves = "verbs_rdma fallback") {
    start_gpu(0);
    CONNECT_WITH("UCX_IB_GPU_DIRECT_RDMA=n");
    EQUAL(carried_by("verbs_rdma"), 0);
    stop_library();
    tell_cards("refuse dma-buf");
    CONNECT_WITH("UCX_IB_GPU_DIRECT_RDMA=y");
    EQUAL(carried_by("verbs_rdma"), 1);
    stop_library();
    tell_cards("refuse peer-memory");
    CONNECT_WITH("UCX_IB_GPU_DIRECT_RDMA=try");
    EQUAL(carried_by("verbs_rdma"), 0);
}
