/* Atomics of 32 and 64 bits. `to` is the kind of the target word. */
#include "harness/harness.h"

enum { WINDOW_SIZE = 64 };

/* Windows start at odd addresses, which differ between the ranks. */
static uint64_t word_in(uint64_t start) { return (start + 16) & ~(uint64_t)7; }

static buffer_t local_word(window_t window, size_t width) {
    uintptr_t start = (uintptr_t)window.local.data;
    return slice(window.local, word_in(start) - start, width);
}

static uint64_t value_of(buffer_t word) {
    uint64_t value = 0;
    load(&value, word);
    return value;
}

static ucs_status_ptr_t start_atomic(ucp_ep_h through, ucp_atomic_op_t op, size_t width, const void *operand,
                                     void *reply, uint64_t address, ucp_rkey_h key) {
    ucp_request_param_t param = with_datatype(ucp_dt_make_contig(width));
    if (reply) param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = reply;
    return ucp_atomic_op_nbx(through, op, operand, 1, address, key, &param);
}

static uint64_t model(ucp_atomic_op_t op, uint64_t word, uint64_t operand, uint64_t replacement) {
    switch (op) {
    case UCP_ATOMIC_OP_ADD: return word + operand;
    case UCP_ATOMIC_OP_AND: return word & operand;
    case UCP_ATOMIC_OP_OR: return word | operand;
    case UCP_ATOMIC_OP_XOR: return word ^ operand;
    case UCP_ATOMIC_OP_SWAP: return operand;
    default: return word == operand ? replacement : word;
    }
}

/* Every operation, fetching and not, against a model. Operand and reply are in `from` memory. */
static void run_each_operation(window_t window, size_t width) {
    const uint64_t mask = ALL_BITS >> (64 - 8 * width);
    uint64_t word = 0xFEDCBA98F6543210u & mask, random = 1;
    buffer_t target = local_word(window, width), scratch = blank(from, 40);
    size_t aligned = -(uintptr_t)scratch.data % 8;
    buffer_t operand = slice(scratch, aligned, width), reply = slice(scratch, aligned + 16, width);
    fill(slice(target, width, 8), mine(0));
    store(target, &word);
    barrier();
    for (int pass = 0; pass < 2; pass++)
        for (ucp_atomic_op_t op = 0; op < UCP_ATOMIC_OP_LAST; op++) {
            bool fetching = pass || op == UCP_ATOMIC_OP_SWAP || op == UCP_ATOMIC_OP_CSWAP;
            random = random * 6364136223846793005u + 1442695040888963407u;
            uint64_t value = op == UCP_ATOMIC_OP_CSWAP && pass ? word : (random | 1u << 31) & mask,
                     replacement = ~random & mask;
            store(operand, &value);
            store(reply, &replacement);
            OK(landed(start_atomic(ep, op, width, operand.data, fetching ? reply.data : NULL, word_in(window.remote),
                                   window.key)));
            EQUAL(value_of(reply), fetching ? word : replacement);
            word = model(op, word, value, replacement) & mask;
        }
    barrier();
    EQUAL(value_of(target), word);
    EXPECT(slice(target, width, 8), mine(0));
    EXPECT_BLANK(slice(scratch, aligned + 16 + width, 8));
    DROP(scratch);
    close_window(window);
}

CASE(atomic_operations, UCX | KINDS) {
    for (size_t width = 4; width <= 8; width += 4) run_each_operation(open_window(blank(to, WINDOW_SIZE)), width);
}

CASE(atomic_operations_allocated, UCX) {
    for (size_t width = 4; width <= 8; width += 4) run_each_operation(allocate_window(HOST, WINDOW_SIZE), width);
}

/* The operand of a posted atomic may change as soon as the call returns. */
CASE(atomic_burst, UCX | KINDS) {
    enum { ADDS = 200 };
    window_t window = open_window(blank(to, WINDOW_SIZE));
    store(local_word(window, 8), &(uint64_t){0});
    barrier();
    for (uint64_t i = 1; i <= ADDS; i++) {
        ucs_status_ptr_t request = start_atomic(ep, UCP_ATOMIC_OP_ADD, 8, &i, NULL, word_in(window.remote), window.key);
        CHECK(!UCS_PTR_IS_ERR(request));
        if (request) ucp_request_free(request);
    }
    OK(flush());
    barrier();
    EQUAL(value_of(local_word(window, 8)), ADDS * (ADDS + 1) / 2);
    close_window(window);
}

CASE(atomic_bad_operands, KINDS) {
    window_t window = open_window(blank(to, WINDOW_SIZE));
    uint64_t one = 1, reply, word = word_in(window.remote);
    REFUSED(landed(start_atomic(ep, UCP_ATOMIC_OP_ADD, 8, &one, &reply, word + 4, window.key)));
    REFUSED(landed(start_atomic(ep, UCP_ATOMIC_OP_ADD, 2, &one, &reply, word, window.key)));
    REFUSED(landed(start_atomic(ep, UCP_ATOMIC_OP_LAST, 8, &one, &reply, word, window.key)));
    REFUSED(landed(start_atomic(ep, UCP_ATOMIC_OP_CSWAP, 8, &one, NULL, word, window.key)));
    REFUSED(landed(start_atomic(ep, UCP_ATOMIC_OP_ADD, 8, NULL, &reply, word, window.key)));
    exchange(ep, 288);
    EXPECT_BLANK(window.local);
    close_window(window);
}

/* Three initiators draw tickets from one word of rank 0 at the same time: its owner, rank 1 through
 * shared memory, and a second context of rank 1 that has only TCP. No ticket may come twice. */
static void draw_tickets(window_t window, int draws) {
    enum { INITIATORS = 3 };
    ucp_context_h far_context = rank ? new_context("tcp") : context;
    ucp_worker_h far_worker = rank ? new_worker(far_context, UCS_THREAD_MODE_SINGLE) : worker;
    if (rank) progress_also(far_worker);
    store(local_word(window, 8), &(uint64_t){0});

    ucp_address_t *own_address;
    void *own_key;
    size_t address_size, key_size;
    OK(ucp_worker_get_address(worker, &own_address, &address_size));
    OK(ucp_rkey_pack(context, window.memory, &own_key, &key_size));
    void *their_address = swap(own_address, address_size), *their_key = swap(own_key, key_size);
    ucp_ep_h extra = connect_address(far_worker, rank ? their_address : own_address, NULL);
    ucp_rkey_h extra_key;
    OK(ucp_ep_rkey_unpack(extra, rank ? their_key : own_key, &extra_key));
    uint64_t word = word_in(rank ? window.remote : (uintptr_t)window.local.data), one = 1;

    uint8_t *drawn = calloc(INITIATORS, draws);
    barrier();
    for (int i = 0; i < draws; i++) {
        uint64_t tickets[2];
        ucs_status_ptr_t far = start_atomic(extra, UCP_ATOMIC_OP_ADD, 8, &one, &tickets[0], word, extra_key);
        if (rank) DONE(start_atomic(ep, UCP_ATOMIC_OP_ADD, 8, &one, &tickets[1], word, window.key));
        DONE(far);
        for (int t = 0; t <= rank; t++) CHECK(tickets[t] < (uint64_t)INITIATORS * draws), drawn[tickets[t]]++;
        /* Keeps the owner in step with the others. */
        if (i % 16 == 0) barrier();
    }
    uint8_t *also_drawn = swap(drawn, INITIATORS * draws);
    for (int ticket = 0; ticket < INITIATORS * draws; ticket++) EQUAL(drawn[ticket] + also_drawn[ticket], 1);

    ucp_rkey_destroy(extra_key);
    DONE(ucp_ep_close_nbx(extra, &plain));
    close_window(window);
    progress_also(NULL);
    if (rank) ucp_worker_destroy(far_worker), ucp_cleanup(far_context);
    ucp_worker_release_address(worker, own_address);
    ucp_rkey_buffer_release(own_key);
    free(their_address), free(their_key), free(drawn), free(also_drawn);
}

CASE(atomic_mixed_paths, PAIR | ONCE | KINDS, .proves = "self shm tcp") {
    draw_tickets(open_window(blank(to, WINDOW_SIZE)), 200);
}

CASE(atomic_mixed_paths_allocated, PAIR | ONCE, .proves = "mapped tcp") {
    draw_tickets(allocate_window(HOST, WINDOW_SIZE), 2000);
}

/* Writing the old value back could undo what the application's kernel has written meanwhile. */
CASE(atomic_that_fails_writes_nothing_to_a_gpu, GPU | PAIR | ONCE, .proves = "shm") {
    const char *copy = rocm ? "hipMemcpyAsync" : "cuMemcpyAsync";
    uint64_t before = gpu_calls(copy) + gpu_calls("cuMemcpy2DAsync"), expected = 1, value = 2;
    window_t window = allocate_window(DEVICE, 8);
    ucp_request_param_t param = with_datatype(ucp_dt_make_contig(8));
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER, param.reply_buffer = &value;
    DONE(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &expected, 1, window.remote, window.key, &param));
    EQUAL(value, 0);
    barrier();
    EQUAL(gpu_calls(copy) + gpu_calls("cuMemcpy2DAsync"), before + 1);
    close_window(window);
}
