/* Transfers of very many pieces, as a paged KV cache takes. */
#include "harness/harness.h"
#include <pthread.h>

enum { PAGES = 1500, PAGE = 579, SHUFFLE = 7919 };

static buffer_t page(buffer_t cache, size_t n) { return slice(cache, n * PAGE, PAGE); }

/* Page n of the window and page n * SHUFFLE of `local`. Requests are freed at once, as NIXL does. */
static void move_pages(bool puts, buffer_t local, window_t window) {
    for (size_t n = 0; n < PAGES; n++) {
        ucs_status_ptr_t request = (puts ? put : get)(page(local, n * SHUFFLE % PAGES), window, n * PAGE);
        if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
        else OK(UCS_PTR_STATUS(request));
    }
    OK(flush());
}

static void expect_shuffled(buffer_t local, uint64_t position) {
    buffer_t copy = blank(HOST, local.size);
    load(copy.data, local);
    for (size_t n = 0; n < PAGES; n++) EXPECT(page(copy, n * SHUFFLE % PAGES), position + n * PAGE);
    DROP(copy);
}

/* Reads the peer's pages, and writes them back into its second window. */
static void there_and_back(kind_t own, kind_t exposed, void (*meanwhile)(void), bool acts) {
    begin_round(own, exposed);
    buffer_t local = blank(own, PAGES * PAGE);
    window_t read = open_window(filled(exposed, local.size, mine(0))), written = open_window(blank(exposed, local.size));
    meanwhile();
    if (acts) {
        move_pages(false, local, read);
        move_pages(true, local, written);
        expect_shuffled(local, theirs(0));
    }
    meanwhile();
    if (swap_number(acts)) EXPECT(written.local, mine(0));
    close_window(read), close_window(written);
    DROP(local);
}

CASE(kv_pages_in_any_order, GPU | KINDS) { there_and_back(from, to, barrier, true); }

/* The owner makes no call at all, whether or not its memory can be mapped. */
static void from_an_idle_owner(void) {
    static const struct {
        kind_t kind;
        sharing_t sharing;
    } owners[] = {{DEVICE}, {POOL}, {VIRTUAL}, {VIRTUAL, BY_DESCRIPTOR}, {MANAGED}, {PINNED}, {HOST}};
    connect_ranks();
    for (size_t i = 0; i < COUNT(owners); i++) {
        gpu_sharing = owners[i].sharing;
        there_and_back(owners[i].kind > DEVICE ? owners[i].kind : DEVICE, owners[i].kind, idle_barrier, !rank);
    }
}

CASE(kv_owner_is_away, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    gpu_start();
    from_an_idle_owner();
}

CASE(kv_owner_is_away_without_turns, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    gpu_start_without_turns();
    from_an_idle_owner();
}

CASE(kv_owner_is_away_beside_tcp, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    setenv("UCX_TLS", "tcp,cuda_ipc", true);
    gpu_start();
    from_an_idle_owner();
}

static void start_as_nixl(void) {
    if (options.rocm) skip("HIP has no copy kernel");
    setenv("UCX_RNDV_THRESH", "inf", true);
    gpu_start();
}

static void expect_few_driver_calls(kind_t exposed) {
    static const char *const calls[] = {"cuGraphLaunch", "cuMemcpyAsync", "cuMemcpy2DAsync"};
    uint64_t made = 0;
    for (size_t i = 0; i < COUNT(calls); i++) made -= gpu_calls(calls[i]);
    there_and_back(VIRTUAL, exposed, barrier, true);
    for (size_t i = 0; i < COUNT(calls); i++) made += gpu_calls(calls[i]);
    if (made > PAGES / 10) FAIL("%lu copies and launches for %s memory", made, kind_names[exposed]);
}

CASE(kv_pages_share_their_driver_calls, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    start_as_nixl();
    connect_ranks();
    for (kind_t exposed = PINNED; exposed <= VIRTUAL; exposed++) expect_few_driver_calls(exposed);
}

/* Each layer has a key of its own. The GPU is at work before the last piece is posted, and the flush starts the rest. */
CASE(kv_layers_share_their_launches, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc") {
    enum { LAYERS = 20, PIECES = 100 };
    setenv("FERRYWIRE_ASYNC_PROGRESS", "n", true);
    start_as_nixl();
    connect_ranks();
    buffer_t local[LAYERS];
    window_t windows[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        local[i] = blank(DEVICE, PIECES * PAGE);
        windows[i] = open_window(filled(DEVICE, local[i].size, mine(i)));
    }
    uint64_t before = gpu_calls("cuGraphLaunch");
    for (int i = 0; i < LAYERS; i++)
        for (size_t n = 0; n < PIECES; n++) {
            ucs_status_ptr_t request = get(page(local[i], n), windows[i], n * PAGE);
            CHECK(UCS_PTR_IS_PTR(request));
            ucp_request_free(request);
        }
    /* The first piece goes alone, and then six layers at a time. */
    EQUAL(gpu_calls("cuGraphLaunch") - before, 1 + LAYERS / 6);
    ucs_status_ptr_t flushed = ucp_ep_flush_nbx(ep, &plain);
    EQUAL(gpu_calls("cuGraphLaunch") - before, 2 + LAYERS / 6);
    DONE(flushed);
    for (int i = 0; i < LAYERS; i++) EXPECT(local[i], theirs(i));
    for (int i = 0; i < LAYERS; i++) close_window(windows[i]);
}

static void *progress_until(void *ended) {
    while (!__atomic_load_n((bool *)ended, __ATOMIC_SEQ_CST)) ucp_worker_progress(worker);
    return NULL;
}

CASE(kv_pages_beside_a_progress_thread, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc") {
    start_as_nixl();
    context = new_context(NULL), worker = new_worker(context, UCS_THREAD_MODE_MULTI), ep = connect_peer(NULL);
    pthread_t thread;
    bool ended = false;
    CHECK(pthread_create(&thread, NULL, progress_until, &ended) == 0);
    expect_few_driver_calls(DEVICE);
    __atomic_store_n(&ended, true, __ATOMIC_SEQ_CST);
    pthread_join(thread, NULL);
}

/* A request that was freed while pending may stand for a later piece. Its first owner can still poll it, as NVSHMEM does. */
CASE(kv_pieces_reuse_freed_requests, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc") {
    enum { PIECES = 400, KEPT = 50, HEARD = 25 };
    start_as_nixl();
    connect_ranks();
    buffer_t local = blank(DEVICE, PIECES * PAGE);
    window_t window = open_window(filled(DEVICE, local.size, mine(0)));
    for (int round = 0; round < 2; round++) {
        void *requests[PIECES];
        outcome_t heard = {0};
        ucp_request_param_t noting = noting_send(&heard);
        size_t distinct = 0;
        for (size_t n = 0; n < PIECES; n++) {
            requests[n] = ucp_get_nbx(ep, page(local, n).data, PAGE, window.remote + n * PAGE, window.key, n % KEPT == HEARD ? &noting : &plain);
            CHECK(UCS_PTR_IS_PTR(requests[n]));
            size_t first = 0;
            while (requests[first] != requests[n]) first++;
            distinct += first == n;
            for (; first < n; first++) CHECK(requests[first] != requests[n] || first % HEARD);
            if (n && (n - 1) % KEPT) ucp_request_release(requests[n - 1]);
        }
        ucp_request_release(requests[PIECES - 1]);
        for (size_t n = 0; n < PIECES; n++) {
            WAIT_UNTIL(ucp_request_check_status(requests[n]) != UCS_INPROGRESS);
            OK(ucp_request_check_status(requests[n]));
            EXPECT(page(local, n), theirs(0) + n * PAGE);
        }
        for (size_t n = 0; n < PIECES; n += KEPT) DONE(requests[n]);
        EQUAL(heard.calls, PIECES / KEPT);
        /* The first round begins with no request to spare. */
        CHECK(!round || distinct < PIECES / 10);
        DROP(local);
        local = blank(DEVICE, PIECES * PAGE);
    }
    close_window(window);
    DROP(local);
}

/* One piece that is out of range fails alone, and a revoked key fails them all. */
CASE(kv_bad_pieces, GPU | PAIR | ONCE) {
    for (kind_t exposed = DEVICE; exposed <= POOL; exposed++) {
        ucs_status_ptr_t requests[8];
        buffer_t local = blank(DEVICE, COUNT(requests) * PAGE);
        window_t window = open_window(filled(exposed, local.size, mine(0)));
        for (size_t n = 0; n < COUNT(requests); n++) requests[n] = get(page(local, n), window, n == 5 ? local.size - 1 : n * PAGE);
        for (size_t n = 0; n < COUNT(requests); n++) {
            if (n == 5) REFUSED(finish(requests[n]));
            else DONE(requests[n]);
            if (n != 5) EXPECT(page(local, n), theirs(0) + n * PAGE);
        }
        barrier();
        OK(ucp_mem_unmap(context, window.memory));
        barrier();
        for (size_t n = 0; n < COUNT(requests); n++) requests[n] = get(page(local, 5), window, n * PAGE);
        for (size_t n = 0; n < COUNT(requests); n++) REFUSED(finish(requests[n]));
        EXPECT_BLANK(page(local, 5));
        flush();
        barrier();
        ucp_rkey_destroy(window.key);
        DROP(local), DROP(window.local);
    }
}
