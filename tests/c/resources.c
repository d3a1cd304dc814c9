/* Descriptors and memory: what runs out, what comes back, and what may be touched until when. */
#include "harness/harness.h"
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

static void limit_descriptors(rlim_t most) {
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = most < limit.rlim_max ? most : limit.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
}

static ucp_ep_h connect_sibling(ucp_worker_h local, ucp_worker_h remote) {
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(remote, &attr));
    ucp_ep_h made = connect_address(local, attr.address, NULL);
    ucp_worker_release_address(remote, attr.address);
    return made;
}

/* Sends to `worker`, from another worker that is being progressed too. */
static void pass_message(ucp_ep_h through, size_t size, unsigned n) {
    buffer_t out = filled(HOST, size, mine(n)), in = blank(HOST, size);
    ucs_status_ptr_t receiving = irecv(in, n);
    DONE(ucp_tag_send_nbx(through, out.data, size, n, &plain));
    DONE(receiving);
    EXPECT(in, mine(n));
    DROP(out), DROP(in);
}

/* Rank 0 has no room for a socket, and then none for the ring that comes through it. It sleeps meanwhile. */
static void run_out(const char *transports) {
    setenv("UCX_TLS", transports, true);
    connect_ranks();
    buffer_t bytes = rank ? filled(HOST, 288, mine(0)) : blank(HOST, 288);
    int spare[64], count = 0, event;
    OK(ucp_worker_get_efd(worker, &event));
    if (!rank) {
        limit_descriptors(COUNT(spare));
        while ((spare[count] = dup(STDOUT_FILENO)) >= 0) count++;
        REFUSED(finish(isend(bytes, 2)));
    }
    idle_barrier();
    ucs_status_ptr_t request = rank ? isend(bytes, 1) : irecv(bytes, 1);
    barrier();
    for (int freed = 0; !rank && freed < 2; freed++) {
        int wakes = 0;
        for (double until = now() + 0.1; now() < until; wakes++) {
            while (ucp_worker_progress(worker)) continue;
            if (ucp_worker_arm(worker) == UCS_OK) poll(&(struct pollfd){event, POLLIN}, 1, 100);
        }
        CHECK(wakes < 100);
        close(spare[--count]);
    }
    while (count) close(spare[--count]);
    DONE(request);
    EXPECT(bytes, rank ? mine(0) : theirs(0));
    exchange(ep, 70001);
    stop_library();
    DROP(bytes);
}

CASE(descriptors_run_out, PAIR | ONCE | BARE, .features = UCP_FEATURE_WAKEUP, .proves = "shm tcp") {
    const char *preloaded = getenv("LD_PRELOAD");
    if (preloaded && strstr(preloaded, "vgpreload")) skip("valgrind imitates the limit by closing what was accepted");
    run_out("shm");
    run_out("tcp");
}

CASE(descriptors_all_to_all, ONCE | BARE, .proves = "shm") {
    enum { WORKERS = 24 };
    if (rank) return;
    limit_descriptors(1024);
    context = new_context(NULL);
    ucp_worker_h all[WORKERS];
    for (int i = 0; i < WORKERS; i++) all[i] = new_worker(context, UCS_THREAD_MODE_SINGLE);
    for (int i = 0; i < WORKERS * WORKERS; i++) {
        worker = all[i / WORKERS];
        progress_also(all[i % WORKERS]);
        pass_message(connect_sibling(all[i % WORKERS], worker), 8, i);
    }
    progress_also(worker = NULL);
    for (int i = 0; i < WORKERS; i++) ucp_worker_destroy(all[i]);
}

/* Every worker sends to every other before any progresses: more rings than the kernel holds on their way for one user. */
CASE(descriptors_in_flight, ONCE | BARE, .proves = "shm") {
    enum { PROCESSES = 20, SIZE = 48 };
    if (rank) return;
    struct {
        _Atomic int made, posted, done;
        char addresses[PROCESSES][1024];
    } *all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t helpers[PROCESSES];
    int own = 0;
    while (own < PROCESSES && (helpers[own] = fork_helper())) own++;
    if (own == PROCESSES) {
        /* All but one are paused, so that no service thread takes a ring, while that one runs into the limit. */
        WAIT_UNTIL(all->made == PROCESSES);
        for (int i = 0; i < PROCESSES; i++) CHECK(!kill(helpers[i], SIGSTOP));
        all->made++;
        for (int i = 0; i < PROCESSES; i++) {
            CHECK(!kill(helpers[i], SIGCONT));
            WAIT_UNTIL(all->posted > i);
            CHECK(!kill(helpers[i], SIGSTOP));
        }
        for (int i = 0; i < PROCESSES; i++) CHECK(!kill(helpers[i], SIGCONT));
        for (int i = 0; i < PROCESSES; i++) EQUAL(await_helper(helpers[i]), 0);
        return;
    }
    limit_descriptors(100);
    setenv("UCX_TLS", "shm", true);
    start_library();
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &attr));
    memcpy(all->addresses[own], attr.address, attr.address_length);
    for (all->made++; all->made <= PROCESSES;) usleep(1000);
    buffer_t out = filled(HOST, SIZE, mine(own)), in = blank(HOST, SIZE);
    ucs_status_ptr_t sending[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        sending[i] = ucp_tag_send_nbx(connect_address(worker, all->addresses[i], NULL), out.data, SIZE, own, &plain);
    all->posted++;
    for (int i = 0; i < PROCESSES; i++) {
        DONE(sending[i]);
        DONE(irecv(in, i));
        EXPECT(in, mine(i));
    }
    all->done++;
    WAIT_UNTIL(all->done == PROCESSES);
    exit(EXIT_SUCCESS);
}

/* Each allocation is its own to peers, takes no descriptor, and leaves nothing behind for the next. */
CASE(descriptors_of_allocations, PAIR | ONCE, .proves = "mapped") {
    enum { WINDOWS = 1500, SIZE = 5000 };
    static window_t windows[WINDOWS];
    buffer_t out = filled(HOST, SIZE + WINDOWS, mine(0));
    static const char zeroes[SIZE];
    windows[0] = allocate_window(HOST, SIZE);
    exchange(ep, 8);
    int descriptors = open_descriptors();
    for (int i = 1; i < WINDOWS; i++) windows[i] = allocate_window(HOST, SIZE);
    CHECK(open_descriptors() <= descriptors);
    for (int i = 0; i < WINDOWS; i++) OK(landed(put(slice(out, i, SIZE), windows[i], 0)));
    barrier();
    for (int i = 1; i < WINDOWS; i += 2) close_window(windows[i]);
    for (int i = 1; i < WINDOWS; i += 2) windows[i] = allocate_window(HOST, SIZE);
    for (int i = 0; i < WINDOWS; i++) {
        if (i % 2) CHECK(!memcmp(windows[i].local.data, zeroes, SIZE));
        else EXPECT(windows[i].local, theirs(0) + i);
        close_window(windows[i]);
    }
    DROP(out);
}

/* Each round makes and ends a link: with a new worker by address, or with an old one through a listener. The sides
 * leave in a random order, in an orderly way or by force, and the one that stays may not be progressing. */
static void connect_and_close(const char *transports) {
    setenv("UCX_TLS", transports, true);
    start_library();
    ucp_worker_h client = new_worker(context, UCS_THREAD_MODE_SINGLE), server = worker;
    ucp_conn_request_h request;
    ucp_listener_h listener;
    uint16_t port = 0;
    OK(listen_on("127.0.0.1", &port, &request, &listener));
    int descriptors = 0, rounds = scaled(200, 10000), warm = 50;
    size_t heap = 0, mappings = 0;
    for (int round = 0; round <= warm + rounds; round++) {
        extend_deadline();
        unsigned choice = rand_r(&options.seed);
        outcome_t failures[2] = {0};
        ucp_worker_h visitor = choice & 1 ? new_worker(context, UCS_THREAD_MODE_SINGLE) : client;
        ucp_ep_h ends[2];
        progress_also(visitor);
        if (visitor == client) {
            request = NULL, worker = client;
            ends[0] = connect_socket("127.0.0.1", port, &failures[0]);
            worker = server;
            WAIT_UNTIL(request);
            ends[1] = accept_request(server, request, &failures[1]);
        } else {
            ends[0] = connect_sibling(visitor, server), ends[1] = connect_sibling(server, visitor);
        }
        pass_message(ends[0], choice & 2 ? 8 : 70001, round);
        for (int nth = 0; nth < 2; nth++) {
            int side = nth ^ (choice >> 2 & 1);
            worker = side ? server : visitor;
            progress_also(NULL);
            if (choice >> (3 + nth) & 1) force_close(ends[side]);
            else finish(ucp_ep_close_nbx(ends[side], &plain));
        }
        if (visitor != client) ucp_worker_destroy(visitor);
        worker = server;
        progress_also(client);
        if (round != warm && round != warm + rounds) continue;
        progress_for(0.1);
        if (round == warm) descriptors = open_descriptors(), heap = heap_in_use(), mappings = shared_mappings();
    }
    WAIT_UNTIL(open_descriptors() <= descriptors && shared_mappings() <= mappings);
    if (options.at_length)
        dprintf(STDOUT_FILENO, "%s: descriptors %d to %d, shared mappings %zu to %zu, heap %zu to %zu bytes\n", transports,
                descriptors, open_descriptors(), mappings, shared_mappings(), heap, heap_in_use());
    /* A report has an entry for each worker that there has been. */
    size_t allowed = 64 * KIB + (getenv("FERRYWIRE_REPORT") ? rounds * 2 * KIB : 0);
    if (heap_in_use() > heap + allowed) FAIL("the heap grew from %zu to %zu bytes", heap, heap_in_use());
    progress_also(NULL);
    ucp_listener_destroy(listener);
    ucp_worker_destroy(client);
    stop_library();
}

CASE(rounds_of_connect_and_close, ONCE | BARE, .proves = "shm tcp") {
    if (rank) return;
    connect_and_close("shm");
    connect_and_close("tcp");
}

/* Each round's key outlives its endpoint. */
CASE(rounds_of_connecting_to_itself, UCX | ONCE, .proves = "self") {
    enum { ROUNDS = 1000 };
    static ucp_rkey_h keys[ROUNDS];
    buffer_t target = blank(HOST, 16), in = blank(HOST, 16);
    ucp_mem_h memory = map_buffer(target);
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    void *packed;
    size_t packed_len;
    OK(ucp_worker_query(worker, &own));
    OK(ucp_rkey_pack(context, memory, &packed, &packed_len));
    for (unsigned round = 0; round < ROUNDS; round++) {
        buffer_t out = filled(HOST, 16, mine(round));
        ucp_ep_h brief = connect_address(worker, own.address, NULL);
        OK(ucp_ep_rkey_unpack(brief, packed, &keys[round]));
        DONE(ucp_put_nbx(brief, out.data, out.size, (uintptr_t)target.data, keys[round], &plain));
        DONE(ucp_ep_flush_nbx(brief, &plain));
        EXPECT(target, mine(round));
        ucs_status_ptr_t sending = ucp_tag_send_nbx(brief, out.data, out.size, 1, &plain);
        DONE(irecv(in, 1));
        DONE(sending);
        EXPECT(in, mine(round));
        DONE(ucp_ep_close_nbx(brief, &plain));
        DROP(out);
    }
    for (unsigned round = 0; round < ROUNDS; round++) ucp_rkey_destroy(keys[round]);
    ucp_rkey_buffer_release(packed);
    ucp_worker_release_address(worker, own.address);
    OK(ucp_mem_unmap(context, memory));
    DROP(target), DROP(in);
}

/* Rank 1 puts without pause. Once the unmap has returned, the memory is rank 0's alone. */
CASE(unmap_waits_for_puts, PAIR | KINDS) {
    buffer_t out = filled(from, 2 * MIB, mine(0)), clean = blank(HOST, 2 * MIB);
    for (int round = 0; round < (options.gpu ? 1 : 8); round++) {
        window_t window = open_window(blank(to, out.size));
        OK(landed(put(out, window, 0)));
        barrier();
        if (rank) {
            while (landed(put(out, window, 0)) == UCS_OK) continue;
        } else {
            progress_for(0.002);
            OK(ucp_mem_unmap(context, window.memory));
            /* Our own GPU copies are the application's to wait for, as freeing the memory does. */
            if (options.gpu) progress_for(0.01);
            store(window.local, clean.data);
        }
        barrier();
        if (rank) OK(ucp_mem_unmap(context, window.memory));
        else EXPECT_BLANK(window.local);
        ucp_rkey_destroy(window.key);
        DROP(window.local);
    }
    DROP(out), DROP(clean);
}

CASE(lengths_around_2_and_4_gib, PAIR | ONCE) {
    if (!options.at_length) skip("the case takes 4 GiB, and runs only with --long");
    const size_t gib = 1024 * MIB, lengths[] = {2 * gib - 1, 2 * gib + 1, 4 * gib - 1, 4 * gib + 1};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        size_t length = lengths[i];
        char *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        CHECK(bytes != MAP_FAILED);
        madvise(bytes, length, MADV_HUGEPAGE);
        buffer_t whole = host_view(bytes, length);
        for (size_t end = length; rank && end > KIB; end -= end < gib / 4 ? end : gib / 4)
            fill(slice(whole, end - KIB, KIB), end);
        extend_deadline();
        DONE(rank ? isend(whole, 1) : irecv(whole, 1));
        for (size_t end = length; end > KIB; end -= end < gib / 4 ? end : gib / 4)
            EXPECT(slice(whole, end - KIB, KIB), end);
        munmap(bytes, length);
    }
}

static void await_free_memory(size_t plenty, const char *what) {
    double since = now();
    WAIT_UNTIL(gpu_free_bytes() > plenty);
    expect_within(2, since, what);
}

/* Allocations so large that other programs on the device cannot pass for them. Only their first bytes are sent. */
CASE(gpu_memory_comes_back, GPU | PAIR | ONCE, .proves = "gpu_ipc") {
    const size_t huge = 3072 * MIB;
    size_t plenty = gpu_free_bytes();
    if (swap_number(plenty < 4 * huge) || plenty < 4 * huge) skip("the GPU has under 12 GiB free");
    plenty -= huge / 2;
    buffer_t in = blank(DEVICE, 4 * MIB);
    for (int round = 0, last = scaled(6, 500); round <= last; round++) {
        size_t size = huge - round % 5 * 2 * MIB;
        buffer_t out = {.kind = DEVICE, .data = rank ? gpu_alloc(DEVICE, size) : NULL, .size = in.size};
        if (rank) fill(out, mine(round));
        DONE(rank ? isend(out, 1) : irecv(in, 1));
        if (!rank) EXPECT(in, theirs(round));
        if (rank && round != last) gpu_free(DEVICE, out.data, size);
        if (round == last - 1) await_free_memory(plenty, "the return of freed GPU memory");
        barrier();
    }
    /* A killed process writes no report, but closing any context does. */
    if (rank) ucp_cleanup(new_context(NULL));
    barrier();
    while (rank) pause();
    kill_peer();
    await_free_memory(plenty, "the return of a dead peer's GPU memory");
    DROP(in);
}

static uint64_t gpu_allocations(void) { return gpu_calls("cuMemAlloc") + gpu_calls("cuMemHostAlloc"); }

/* A context after the first costs the GPU nothing until it moves GPU memory, and gives back what it took. */
CASE(gpu_many_contexts, GPU | ONCE | BARE, .proves = "shm") {
    if (options.rocm) skip("the case counts CUDA's calls");
    gpu_start();
    buffer_t out = blank(POOL, 70001), in = blank(POOL, 70001);
    ucp_cleanup(new_context(NULL));
    uint64_t before = gpu_allocations();
    ucp_context_h contexts[32];
    ucp_worker_h workers[COUNT(contexts)];
    for (size_t i = 0; i < COUNT(contexts); i++)
        workers[i] = new_worker(contexts[i] = new_context(NULL), UCS_THREAD_MODE_SINGLE);
    EQUAL(gpu_allocations(), before);
    for (size_t i = 0; i < COUNT(contexts); i++) {
        context = contexts[i], worker = workers[i];
        ep = connect_peer(NULL);
        exchange_buffers(ep, slice(out, 0, 288), slice(in, 0, 288));
        exchange_buffers(ep, out, in);
        stop_library();
    }
    EQUAL(gpu_calls("cuMemFree") + gpu_calls("cuMemFreeHost"), gpu_allocations() - before);
    DROP(out), DROP(in);
}

/* The harness cleans up after this, when the context that the library's streams and mappings were in is gone. */
CASE(gpu_reset_before_cleanup, GPU | PAIR | ONCE) {
    from = to = DEVICE;
    exchange(ep, 288);
    exchange(ep, 4 * MIB);
    barrier();
    gpu_reset();
    from = to = HOST;
    progress_for(0.3);
    exchange(ep, 70001);
}
