/* Prints what each operation costs on the simulated cards, for the runner to compare with stock UCX. */
#include "harness/cards.h"

enum { ROUNDS = 6, COUNTS = 4 };
static const char *const counts[COUNTS] = {"posts", "requests", "hops", "registrations"};

static window_t window;
static buffer_t own;

static void ping_pong(size_t size) {
    for (int turn = 0; turn < 2; turn++) DONE((turn == rank ? isend : irecv)(slice(own, 0, size), 1));
}

static void send_and_flush(size_t size) {
    if (rank) DONE(irecv(slice(own, 0, size), 1));
    else OK(landed(isend(slice(own, 0, size), 1)));
}

static void put_and_flush(size_t size) {
    if (!rank) OK(landed(put(slice(own, 0, size), window, 0)));
}

static void get_once(size_t size) {
    if (!rank) DONE(get(slice(own, 0, size), window, 0));
}

static void put_batch(size_t size) {
    ucs_status_ptr_t requests[32];
    for (size_t n = 0; !rank && n < COUNT(requests); n++) requests[n] = put(slice(own, n * size, size), window, n * size);
    if (!rank) OK(flush());
    for (size_t n = 0; !rank && n < COUNT(requests); n++) DONE(requests[n]);
}

static void fetch_and_add(size_t size) {
    uint64_t operand = 0, old;
    ucp_request_param_t param = with_datatype(ucp_dt_make_contig(size));
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = &old;
    uint64_t word = (window.remote + 7) & ~7ull;
    if (!rank) DONE(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &operand, 1, word, window.key, &param));
}

/* The least of several rounds, which leaves out what is done once or now and then. Hops are rank 0's, and the rest both ranks'. */
static void measure(const char *name, void (*operation)(size_t), size_t size) {
    uint64_t least[COUNTS], before[COUNTS];
    for (int round = 0; round < ROUNDS; round++) {
        OK(flush());
        barrier();
        idle_barrier();
        cards("restart hops");
        for (int i = 0; i < COUNTS; i++) before[i] = cards("count %s", counts[i]);
        idle_barrier();
        operation(size);
        uint64_t hops = cards("count hops");
        barrier();
        idle_barrier();
        for (int i = 0; i < COUNTS; i++) {
            uint64_t spent = cards("count %s", counts[i]) - before[i];
            spent = strcmp(counts[i], "hops") ? spent + swap_number(spent) : hops;
            if (!round || spent < least[i]) least[i] = spent;
        }
    }
    if (!rank) dprintf(STDOUT_FILENO, "COST %s_%zu %lu %lu %lu %lu\n", name, size, least[0], least[1], least[2], least[3]);
}

CASE(cards_costs, ON_CARDS, .proves = "verbs verbs_rdma") {
    cards("count posts");
    connect_ranks();
    window = open_window(filled(HOST, 4 * MIB, 0));
    own = filled(HOST, 4 * MIB, 0);
    static const size_t lengths[] = {8, 4 * KIB, 64 * KIB, 4 * MIB};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        measure("ping_pong", ping_pong, lengths[i]);
        measure("send_and_flush", send_and_flush, lengths[i]);
        measure("put_and_flush", put_and_flush, lengths[i]);
        measure("get", get_once, lengths[i]);
    }
    measure("32_puts_and_flush", put_batch, 4 * KIB);
    measure("fetch_and_add", fetch_and_add, 8);
    barrier();
    EXPECT(own, 0);
    EXPECT(window.local, 0);
    close_window(window), DROP(own);
}
