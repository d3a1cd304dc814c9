/* Situations that GPU applications get into, each of which must simply work. */
#include "harness/harness.h"
#include <sys/mman.h>

/* Requests in flight in two contexts, awaited while the other one, a third, or none is current. */
static void wait_for_both(void *first, void *second) {
    void *contexts[] = {first, second}, *bystanders[] = {NULL, second, gpu_new_context(0)};
    for (size_t b = 0; b < COUNT(bystanders); b++)
        for (size_t size = 288; size < 4 * MIB; size *= 100) {
            buffer_t out[2], in[2];
            ucs_status_ptr_t requests[4];
            for (int c = 0; c < 2; c++) {
                gpu_make_current(contexts[c]);
                out[c] = filled(DEVICE, size, mine(c)), in[c] = blank(DEVICE, size);
                /* With the second bystander, each message crosses to the peer's other context. */
                requests[2 * c] = irecv(in[c], c ^ (b == 1)), requests[2 * c + 1] = isend(out[c], c);
                CHECK(gpu_current() == contexts[c]);
            }
            gpu_make_current(bystanders[b]);
            for (size_t i = 0; i < COUNT(requests); i++) DONE(requests[i]);
            barrier();
            CHECK(gpu_current() == bystanders[b]);
            for (int c = 0; c < 2; c++) {
                gpu_make_current(contexts[c]);
                EXPECT(in[c], theirs(c ^ (b == 1)));
                DROP(out[c]), DROP(in[c]);
            }
        }
}

CASE(gpu_two_contexts, GPU) { wait_for_both(gpu_current(), gpu_new_context(0)); }

CASE(gpu_two_devices, GPU) {
    if (gpu_count() < 2) skip("there is only one GPU");
    wait_for_both(gpu_primary_context(0), gpu_primary_context(1));
}

/* 288 device bytes to oneself, with a transport list that names nothing for the GPU. */
CASE(gpu_self_send, GPU | ONCE | BARE, .proves = "self") {
    setenv("UCX_TLS", "rc,shm,self", true);
    gpu_start();
    start_library();
    ucp_address_t *address;
    size_t address_size;
    OK(ucp_worker_get_address(worker, &address, &address_size));
    ep = connect_address(worker, address, NULL);
    ucp_worker_release_address(worker, address);
    buffer_t out = filled(DEVICE, 288, mine(0)), in = blank(DEVICE, 288);
    ucs_status_ptr_t sending = isend(out, 1);
    DONE(irecv(in, 1));
    DONE(sending);
    EXPECT(in, mine(0));
    DROP(out), DROP(in);
}

/* A sum over a ring of two, whose output is allocated anew each time and sent in slices. From the
 * iteration `refused_from` on, the driver refuses `what` to the library. */
static void allreduce(refusal_t what, int refused_from) {
    /* Slices of 32 KiB and 1 MiB, with every power of two from 4 bytes to 4 MiB between them. */
    enum { ITERATIONS = 42 };
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        size_t half = iteration % 2 ? 4 << iteration / 2 : iteration % 6 ? 32 * KIB : MIB;
        size_t count = half / sizeof(uint32_t);
        uint32_t *values = malloc(2 * half), *arrived = malloc(half);
        for (size_t i = 0; i < 2 * count; i++) values[i] = (rank + 1) * (i + iteration);
        buffer_t output = blank(DEVICE, 2 * half), scratch = blank(DEVICE, half);
        buffer_t reduced = slice(output, rank * half, half), gathered = slice(output, peer * half, half);
        store(output, values);
        if (iteration >= refused_from) gpu_refuse(what, true);

        ucs_status_ptr_t receiving = irecv(scratch, 1);
        DONE(isend(gathered, 1));
        DONE(receiving);
        load(arrived, scratch);
        for (size_t i = 0; i < count; i++) arrived[i] += values[rank * count + i];
        store(reduced, arrived);
        receiving = irecv(gathered, 2);
        DONE(isend(reduced, 2));
        DONE(receiving);

        if (iteration >= refused_from) gpu_refuse(what, false);
        load(values, output);
        for (size_t i = 0; i < 2 * count; i++) EQUAL(values[i], 3 * (i + iteration));
        free(values), free(arrived);
        DROP(output), DROP(scratch);
    }
}

CASE(gpu_allreduce, GPU | PAIR) { allreduce(EXPORT, INT32_MAX); }

CASE(gpu_allreduce_export_refused, GPU | PAIR | ONCE, .proves = "fallback") { allreduce(EXPORT, 0); }

CASE(gpu_allreduce_export_refused_midway, GPU | PAIR | ONCE, .proves = "gpu_ipc fallback") { allreduce(EXPORT, 7); }

CASE(gpu_allreduce_import_refused, GPU | PAIR | ONCE, .proves = "fallback") { allreduce(IMPORT, 0); }

CASE(gpu_allreduce_import_refused_midway, GPU | PAIR | ONCE, .proves = "gpu_ipc fallback") { allreduce(IMPORT, 7); }

CASE(gpu_allreduce_allocation_refused, GPU | PAIR | ONCE) { allreduce(ALLOCATION, 0); }

/* As Kokkos allocates. Such memory cannot be exported, and must not crawl through the host for that. */
CASE(gpu_malloc_async, GPU | PAIR | ONCE, .proves = "gpu_bounce") {
    begin_round(POOL, POOL);
    for (int i = 0; i < 2; i++)
        EACH_SIZE(size) exchange(ep, size);
    exchange(ep, 20 * MIB + 1);
}

/* The same on a GPU with no room left for a staging buffer. */
CASE(gpu_malloc_async_allocation_refused, GPU | PAIR | ONCE, .proves = "fallback") {
    begin_round(POOL, POOL);
    gpu_refuse(ALLOCATION, true);
    EACH_SIZE(size) exchange(ep, size);
}

/* The application starts CUDA only after the library has sent host messages. */
CASE(gpu_late_start, GPU | BARE) {
    connect_ranks();
    exchange(ep, 288);
    exchange(ep, MIB);
    gpu_start();
    begin_round(DEVICE, DEVICE);
    EACH_SIZE(size) exchange(ep, size);
}

/* The buffers are older than the library's context, which has seen no allocation. */
CASE(gpu_early_buffers, GPU | BARE | ONCE) {
    gpu_start();
    buffer_t buffers[KIND_COUNT];
    for (kind_t kind = 0; kind < KIND_COUNT; kind++) buffers[kind] = blank(kind, 70001);
    setenv("UCX_TLS", "tcp", true);
    connect_ranks();
    for (kind_t kind = 0; kind < KIND_COUNT; kind++) exchange_buffers(ep, buffers[kind], buffers[(kind + 1) % KIND_COUNT]);
    for (kind_t kind = 0; kind < KIND_COUNT; kind++) DROP(buffers[kind]);
}

/* Rank 0 uses the one GPU that rank 1 sees, under another number, and then one that rank 1 does not see. */
CASE(gpu_visible_devices_differ, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc") {
    const char *setting = options.rocm ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
    if (getenv(setting)) skip("the visible devices have been chosen already");
    setenv(setting, rank ? "0" : "1,0", true);
    if (gpu_count() < 2 && !rank) skip("there is only one GPU");
    connect_ranks();
    for (int device = 1; device >= 0; device--) {
        gpu_make_current(gpu_primary_context(rank ? 0 : device));
        begin_round(DEVICE, DEVICE);
        exchange(ep, 288);
        exchange(ep, 4 * MIB);
        window_t window = open_window(blank(DEVICE, MIB));
        buffer_t out = filled(DEVICE, MIB, mine(0)), back = blank(DEVICE, MIB);
        OK(landed(put(out, window, 0)));
        DONE(get(back, window, 0));
        EXPECT(back, mine(0));
        close_window(window);
        DROP(out), DROP(back);
    }
}

/* One address is host memory, then device memory, then other device memory, then host memory again. */
CASE(gpu_address_reuse, GPU) {
    const size_t span = 2 * GPU_PIECE;
    static const kind_t turns[] = {HOST, VIRTUAL, VIRTUAL, HOST};
    char *const address = (char *)0x600000000000;
    buffer_t other = blank(DEVICE, span);
    for (size_t i = 0; i < COUNT(turns); i++) {
        buffer_t reused = {.kind = turns[i], .size = span};
        if (reused.kind == VIRTUAL) reused.data = gpu_map_virtual(span, address);
        else reused.data = mmap(address, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        bool elsewhere = reused.data != address;
        if (swap_number(elsewhere) || elsewhere) skip("the address could not be had again");
        exchange_buffers(ep, slice(reused, 0, 288), slice(other, 0, 288));
        exchange_buffers(ep, reused, other);
        exchange_buffers(ep, other, reused);
        if (reused.kind == VIRTUAL) gpu_free(VIRTUAL, address, span);
        else munmap(address, span);
    }
    DROP(other);
}

/* With the driver initialised, host traffic activates no device, and traffic on one activates no other. */
CASE(gpu_no_context_unasked, GPU | BARE | ONCE) {
    if (options.rocm) skip("HIP has no contexts: rocm_not_started_unasked takes this case's place");
    int devices = gpu_count();
    connect_ranks();
    EACH_SIZE(size) exchange(ep, size);
    CHECK(!gpu_current());
    for (int device = 0; device < devices; device++) CHECK(!gpu_is_active(device));

    /* Rank 1 stays a host process while it is sent device memory. */
    if (!rank) gpu_make_current(gpu_primary_context(devices - 1));
    begin_round(rank ? HOST : DEVICE, rank ? HOST : DEVICE);
    EACH_SIZE(size) exchange(ep, size);
    exchange(ep, 3 * MIB);
    window_t window = open_window(filled(from, MIB, mine(0)));
    buffer_t back = blank(to, MIB);
    DONE(get(back, window, 0));
    EXPECT(back, theirs(0));
    close_window(window);
    DROP(back);
    for (int device = 0; device < devices; device++) EQUAL(gpu_is_active(device), !rank && device == devices - 1);
}

/* The application's work waits for the very data that is being moved, so the library may wait
 * neither for the context nor for the default stream. The first transfer is made in this state. */
CASE(gpu_busy_context, GPU | KINDS) {
    EACH_SIZE(size) {
        buffer_t out = filled(from, size, mine(0)), in = blank(to, size);
        barrier();
        gpu_hold();
        ucs_status_ptr_t receiving = irecv(in, 1);
        DONE(isend(out, 1));
        DONE(receiving);
        barrier();
        gpu_let_go();
        EXPECT(in, theirs(0));
        DROP(out), DROP(in);
    }
}

/* Programs send straight after a blocking copy from pageable memory, both from a new buffer and from a known one. */
CASE(gpu_send_after_a_blocking_copy, GPU | PAIR | ONCE) {
    if (rocm) skip("only CUDA returns from a blocking copy before it has landed");
    buffer_t source = blank(HOST, 4099), out = blank(DEVICE, source.size), in = blank(HOST, source.size);
    for (unsigned n = 0; n < 3; n++) {
        fill(source, mine(n));
        gpu_copy_blocking(out.data, source.data, out.size);
        ucs_status_ptr_t sending = isend(out, 1);
        DONE(irecv(in, 1));
        DONE(sending);
        EXPECT(in, theirs(n));
    }
    DROP(source), DROP(out), DROP(in);
}
