/* Put, get, flush and fence; registration and keys. `to` is the kind of the exposed memory. */
#include "harness/harness.h"
#include <sys/mman.h>

/* A put at an odd offset, seen by its target after a flush, and read back by a get. */
static void put_and_get(window_t window, size_t size) {
    enum { AT = 7 };
    buffer_t out = filled(from, size, mine(size % 251)), back = blank(from, size);
    DONE(put(out, window, AT));
    fill(out, mine(999));
    OK(flush());
    barrier();
    EXPECT(slice(window.local, AT, size), theirs(size % 251));
    DONE(get(back, window, AT));
    EXPECT(back, mine(size % 251));
    barrier();
    DROP(out), DROP(back);
}

CASE(rma_sizes, UCX | ANY_TO_ANY | BULK | ONE_SIDED) {
    window_t window = open_window(blank(to, MIB + 64));
    EACH_SIZE(size) {
        put_and_get(window, size);
        EXPECT_BLANK(slice(window.local, 0, 7));
        EXPECT_BLANK(slice(window.local, 7 + size, 32));
        barrier();
    }
    close_window(window);
}

CASE(rma_large, UCX | KINDS | BULK | ONE_SIDED) {
    window_t window = open_window(blank(to, 9 * MIB + 7));
    put_and_get(window, 9 * MIB);
    close_window(window);
}

CASE(rma_allocated, UCX | KINDS) {
    window_t window = allocate_window(to == DEVICE ? DEVICE : HOST, MIB + 64);
    EACH_SIZE(size) put_and_get(window, size);
    close_window(window);
}

/* Many pieces whose requests nobody keeps, and one flush of the worker for them all. */
CASE(rma_scattered, UCX | KINDS) {
    enum { PIECES = 300, PIECE = 1001 };
    window_t window = open_window(blank(to, PIECES * PIECE));
    buffer_t out = filled(from, PIECES * PIECE, mine(0)), back = blank(from, PIECES * PIECE);
    for (int getting = 0; getting < 2; getting++) {
        for (size_t i = 0; i < PIECES; i++) {
            size_t at = i * 7 % PIECES * PIECE;
            ucs_status_ptr_t request =
                getting ? get(slice(back, at, PIECE), window, at) : put(slice(out, at, PIECE), window, at);
            CHECK(!UCS_PTR_IS_ERR(request));
            if (request) ucp_request_free(request);
        }
        DONE(ucp_worker_flush_nbx(worker, &plain));
    }
    EXPECT(back, mine(0));
    barrier();
    EXPECT(window.local, theirs(0));
    close_window(window);
    DROP(out), DROP(back);
}

/* The same with 100,000 pieces of 4 to 64 bytes, or of 4 to 64 KiB with --long. Neighbours are far apart in time. */
static void scatter_widely(const char *transports, kind_t kind) {
    enum { PIECES = 100000, STRIDE = 7919 };
    static size_t starts[PIECES + 1];
    for (int i = 0; i < PIECES; i++) starts[i + 1] = starts[i] + (4 << i % 5) * scaled(1, KIB);
    if (transports) setenv("UCX_TLS", transports, true);
    if (kind != HOST) gpu_start();
    connect_ranks();
    /* Rank 0's one buffer is the source and then the sink, to halve the memory that --long takes. */
    buffer_t bytes = rank ? blank(kind, starts[PIECES]) : filled(kind, starts[PIECES], mine(0));
    window_t window = open_window(bytes);
    for (int getting = 0; getting < 2; getting++) {
        for (size_t i = 0; !rank && i < PIECES; i++) {
            size_t nth = i * STRIDE % PIECES, at = starts[nth];
            ucs_status_ptr_t request = (getting ? get : put)(slice(bytes, at, starts[nth + 1] - at), window, at);
            CHECK(!UCS_PTR_IS_ERR(request));
            if (request) ucp_request_free(request);
        }
        OK(flush());
        barrier();
        if (getting != rank) EXPECT(bytes, theirs(getting));
        if (rank && !getting) fill(bytes, mine(1));
        barrier();
    }
    close_window(window);
}

enum { WIDE = PAIR | ONCE | BARE };

CASE(rma_100000_pieces, WIDE, .proves = "cma") { scatter_widely(NULL, HOST); }

CASE(rma_100000_pieces_tcp, WIDE, .proves = "tcp") { scatter_widely("tcp", HOST); }

CASE(rma_100000_pieces_device, WIDE | GPU, .proves = "gpu_ipc") { scatter_widely(NULL, DEVICE); }

/* A short put from host memory would finish first, were it not fenced behind the long one. */
CASE(rma_fence, UCX | KINDS) {
    enum { SIZE = 600001, TAIL = SIZE - 8 };
    window_t window = open_window(blank(to, SIZE));
    buffer_t bulk = filled(from, SIZE, mine(0)), tail = filled(HOST, 8, mine(1)), back = blank(HOST, 16);
    ucs_status_ptr_t first = put(bulk, window, 0);
    OK(ucp_worker_fence(worker));
    ucs_status_ptr_t second = put(tail, window, TAIL);
    OK(ucp_worker_fence(worker));
    DONE(get(back, window, TAIL - 8));
    EXPECT(slice(back, 0, 8), mine(0) + TAIL - 8);
    EXPECT(slice(back, 8, 8), mine(1));
    DONE(first);
    OK(landed(second));
    barrier();
    EXPECT(slice(window.local, 0, TAIL), theirs(0));
    EXPECT(slice(window.local, TAIL, 8), theirs(1));
    close_window(window);
    DROP(bulk), DROP(tail), DROP(back);
}

/* Every kind of access at `at` fails, and none changes a byte on either side. */
static void expect_no_access(window_t window, size_t at, size_t size) {
    buffer_t out = filled(from, size, mine(0)), back = blank(from, size);
    REFUSED(landed(put(out, window, at)));
    REFUSED(landed(get(back, window, at)));
    EXPECT_BLANK(back);
    DROP(out), DROP(back);
}

static ucs_status_t fetch_and_add(window_t window, uint64_t address) {
    uint64_t one = 1, before;
    ucp_request_param_t param = with_datatype(ucp_dt_make_contig(8));
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = &before;
    return landed(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, address & ~(uint64_t)7, window.key, &param));
}

CASE(rma_out_of_range, KINDS) {
    enum { MARGIN = 4096, SIZE = 200000 };
    buffer_t whole = blank(to, MARGIN + SIZE + MARGIN);
    window_t window = open_window(slice(whole, MARGIN, SIZE));
    expect_no_access(window, SIZE - 6, 64);
    expect_no_access(window, -1, 8);
    expect_no_access(window, 0, SIZE + 1);
    expect_no_access(window, -window.remote - 4, 8);
    REFUSED(fetch_and_add(window, window.remote + SIZE + 8));
    barrier();
    EXPECT_BLANK(whole);
    barrier();
    put_and_get(window, SIZE - 7);
    close_window(window);
    DROP(whole);
}

/* The key has been used, so whatever the initiator mapped or cached for it is still there. */
CASE(rma_revoked_key, KINDS) {
    window_t window = open_window(blank(to, 200000));
    put_and_get(window, 100000);
    fill(window.local, mine(5));
    OK(ucp_mem_unmap(context, window.memory));
    /* A new registration of the same range must not bring the old key back to life. */
    ucp_mem_h again = map_buffer(window.local);
    barrier();
    expect_no_access(window, 0, 8);
    expect_no_access(window, 0, 150000);
    REFUSED(fetch_and_add(window, window.remote + 8));
    barrier();
    EXPECT(window.local, mine(5));
    ucp_rkey_destroy(window.key);
    window = share_window(ep, window.local, again);
    put_and_get(window, 288);
    close_window(window);
}

CASE(rma_revoked_allocation, 0) {
    window_t window = allocate_window(HOST, 4096);
    put_and_get(window, 288);
    OK(ucp_mem_unmap(context, window.memory));
    barrier();
    expect_no_access(window, 0, 8);
    REFUSED(fetch_and_add(window, window.remote));
    ucp_rkey_destroy(window.key);
    exchange(ep, 288);
}

CASE(rma_read_only, KINDS) {
    buffer_t exposed = filled(to, 4099, mine(0)), local = blank(from, 4099);
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = exposed.data,
        .length = exposed.size,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ,
    };
    ucp_mem_h memory;
    OK(ucp_mem_map(context, &params, &memory));
    window_t window = share_window(ep, exposed, memory);
    REFUSED(landed(put(local, window, 0)));
    REFUSED(fetch_and_add(window, window.remote + 8));
    DONE(get(local, window, 0));
    EXPECT(local, theirs(0));
    close_window(window);
    DROP(local);
}

/* Rank 1 stays out of the library while rank 0 writes and reads its memory. */
static void access_idle_target(window_t window) {
    put_and_get(window, 288);
    buffer_t out = filled(from, MIB, mine(1)), back = blank(from, MIB);
    barrier();
    if (!rank) {
        /* The peer may still be progressing in the barrier above. */
        usleep(20000);
        OK(landed(put(slice(out, 0, 8), window, 0)));
        OK(landed(put(slice(out, 8, MIB - 8), window, 8)));
        DONE(get(back, window, 0));
        EXPECT(back, mine(1));
    }
    idle_barrier();
    if (rank) EXPECT(window.local, theirs(1));
    close_window(window);
    DROP(out), DROP(back);
}

CASE(rma_idle_target_registered, PAIR | ONCE, .proves = "cma") { access_idle_target(open_window(blank(HOST, MIB))); }

CASE(rma_idle_target_allocated, PAIR | ONCE, .proves = "mapped") { access_idle_target(allocate_window(HOST, MIB)); }

CASE(rma_idle_target_device, PAIR | ONCE | GPU, .proves = "gpu_ipc") {
    begin_round(DEVICE, DEVICE);
    access_idle_target(open_window(blank(DEVICE, MIB)));
}

/* A client reads the key before the listener has accepted it, when nothing says where its server is. */
CASE(rma_key_older_than_its_link, PAIR | ONCE | BARE, .proves = "mapped") {
    connect_ranks();
    window_t window = allocate_window(HOST, 4096);
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener;
    uint16_t port = 0;
    outcome_t failure = {0};
    void *packed;
    size_t size;
    OK(ucp_rkey_pack(context, window.memory, &packed, &size));
    void *received = swap(packed, size);
    if (!rank) OK(listen_on("127.0.0.1", &port, &request, &listener));
    port = swap_number(port);
    ucp_ep_h late = rank ? connect_socket("127.0.0.1", port, &failure) : NULL;
    ucp_rkey_h key;
    if (rank) OK(ucp_ep_rkey_unpack(late, received, &key));
    idle_barrier();
    WAIT_UNTIL(rank || request);
    if (!rank) late = accept_request(worker, request, &failure), ucp_listener_destroy(listener);
    exchange(late, 8);
    if (rank) DONE(ucp_put_nbx(late, "late", 5, window.remote, key, &plain));
    if (rank) ucp_rkey_destroy(key);
    close_with_peer(late);
    CHECK(rank || !strcmp(window.local.data, "late"));
    ucp_rkey_buffer_release(packed), free(received);
    close_window(window);
}

CASE(rma_key_pointer, UCX | ONCE | SILENT) {
    window_t window = allocate_window(HOST, 8192);
    void *mapped;
    OK(ucp_rkey_ptr(window.key, window.remote + 100, &mapped));
    fill(host_view(mapped, 4099), mine(0));
    barrier();
    EXPECT(slice(window.local, 100, 4099), theirs(0));
    close_window(window);
}

/* MPICH's empty windows. */
CASE(rma_empty_window, UCX | ONCE | SILENT) { close_window(open_window(host_view(NULL, 0))); }

/* OpenSHMEM's heap: at an address of its choosing, with advice, and with keys that have an order. */
CASE(rma_fixed_heap, UCX | ONCE) {
    void *address = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = address,
        .length = MIB,
        .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED,
    };
    ucp_mem_advise_params_t advice = {
        .field_mask =
            UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
        .address = address,
        .length = MIB,
        .advice = UCP_MADV_WILLNEED,
    };
    ucp_mem_h memory;
    munmap(address, MIB);
    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_mem_advise(context, memory, &advice));
    window_t heap = share_window(ep, host_view(address, MIB), memory), other = allocate_window(HOST, 4096);
    put_and_get(heap, 70001);

    const ucp_rkey_compare_params_t none = {0};
    int same, forward, backward;
    OK(ucp_rkey_compare(worker, heap.key, heap.key, &none, &same));
    OK(ucp_rkey_compare(worker, heap.key, other.key, &none, &forward));
    OK(ucp_rkey_compare(worker, other.key, heap.key, &none, &backward));
    CHECK(same == 0 && forward != 0 && (forward < 0) == (backward > 0));
    close_window(heap), close_window(other);
}

/* A second context takes over an exported handle, and hands out a key that works. */
CASE(rma_exported_handle, ONCE, .features = UCP_FEATURE_EXPORTED_MEMH) {
    buffer_t exposed = blank(HOST, 8192);
    ucp_mem_h memory = map_buffer(exposed), imported;
    ucp_memh_pack_params_t export = {.field_mask = UCP_MEMH_PACK_PARAM_FIELD_FLAGS, .flags = UCP_MEMH_PACK_FLAG_EXPORT};
    void *packed;
    size_t size;
    OK(ucp_memh_pack(memory, &export, &packed, &size));
    ucp_context_h importer = new_context(NULL);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                   .exported_memh_buffer = packed};
    OK(ucp_mem_map(importer, &params, &imported));
    ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    OK(ucp_mem_query(imported, &attr));
    CHECK(attr.address == exposed.data && attr.length == exposed.size);

    window_t window = share_window(ep, exposed, imported);
    put_and_get(window, 4099);
    OK(ucp_mem_unmap(importer, imported));
    ucp_cleanup(importer);
    window.memory = memory;
    close_window(window);
}

static ucs_status_t note_arrival(void *arrived, const void *header, size_t header_length, void *data, size_t length,
                                 const ucp_am_recv_param_t *param) {
    *(bool *)arrived = true;
    return UCS_OK;
}

/* A producer puts a block, whole or in pieces, fences, and says that it is ready by each kind of message. */
CASE(rma_fence_orders_messages, PAIR | KINDS) {
    enum { PIECES = 9, ID = 5, LONG = 600 << 10 };
    static bool arrived;
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = ID,
        .cb = note_arrival,
        .arg = &arrived,
    };
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    window_t window = open_window(blank(to, MIB));
    buffer_t out = blank(from, MIB), notice = blank(HOST, LONG);
    for (unsigned round = 0; round < 8; round++) {
        unsigned how = round / 2;
        size_t pieces = round % 2 ? PIECES : 1, piece = round % 2 ? 3000 : MIB, length;
        buffer_t said = slice(notice, 0, how == 3 ? LONG : 1);
        ucs_status_ptr_t requests[PIECES + 1];
        fill(out, mine(round));
        arrived = false;
        barrier();
        if (rank) {
            for (size_t i = 0; i < pieces; i++) requests[i] = put(slice(out, i * piece, piece), window, i * piece);
            OK(ucp_worker_fence(worker));
            requests[pieces] = how == 1   ? ucp_am_send_nbx(ep, ID, NULL, 0, said.data, 1, &plain)
                               : how == 2 ? ucp_stream_send_nbx(ep, said.data, 1, &plain)
                                          : isend(said, 1);
            usleep(500);
            for (size_t i = 0; i <= pieces; i++) DONE(requests[i]);
        } else {
            if (how == 1) WAIT_UNTIL(arrived);
            else if (how == 2) DONE(ucp_stream_recv_nbx(ep, said.data, 1, &length, &plain));
            else await_arrival(1);
            EXPECT(slice(window.local, 0, pieces * piece), theirs(round));
            if (how == 0 || how == 3) DONE(irecv(said, 1));
        }
    }
    close_window(window);
    DROP(out), DROP(notice);
}
