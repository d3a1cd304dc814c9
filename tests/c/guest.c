/* The library beside an application that is using its GPU: plain copies, graph captures and running kernels. */
#include "harness/harness.h"
#include <pthread.h>

enum { BLOCKING, NON_BLOCKING };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };

/* ---- A plain copy or fill, which the driver may queue behind a kernel, and then a transfer with no wait between */

static void nap(void *unused) { usleep(20000); }

static void occupy_default_stream(void) {
    if (gpu_is_simulated()) CU(ferrywire_sim_linger, NULL);
    else CU(cuLaunchHostFunc, NULL, nap, NULL);
}

static void copy_behind_a_kernel(buffer_t destination, buffer_t made, uint64_t position) {
    fill(made, position);
    occupy_default_stream();
    gpu_copy_blocking(destination.data, made.data, made.size);
}

static void swap_buffers(buffer_t out, buffer_t in) {
    ucs_status_ptr_t receiving = irecv(in, 1);
    DONE(isend(out, 1));
    DONE(receiving);
}

static void messages_follow_copies(buffer_t made, buffer_t out, buffer_t in) {
    /* The library has not seen the buffer the first time, and has the second. */
    for (unsigned n = 0; n < 2; n++) {
        copy_behind_a_kernel(out, made, mine(n));
        swap_buffers(out, in);
        EXPECT(in, theirs(n));
    }
    copy_behind_a_kernel(in, made, mine(2));
    swap_buffers(out, in);
    EXPECT(in, theirs(1));

    uint8_t *bytes = malloc(in.size);
    occupy_default_stream();
    CU(cuMemsetD8_v2, out.data, 7, out.size);
    swap_buffers(out, in);
    load(bytes, in);
    for (size_t at = 0; at < in.size; at++) EQUAL(bytes[at], 7);
    free(bytes);
}

static void accesses_follow_copies(buffer_t made, buffer_t local, window_t window) {
    copy_behind_a_kernel(local, made, mine(3));
    OK(landed(put(local, window, 0)));
    barrier();
    EXPECT(window.local, theirs(3));

    copy_behind_a_kernel(window.local, made, mine(4));
    barrier();
    DONE(get(local, window, 0));
    barrier();
    EXPECT(local, theirs(4));

    copy_behind_a_kernel(local, made, mine(5));
    DONE(get(local, window, 0));
    barrier();
    EXPECT(local, theirs(4));

    copy_behind_a_kernel(window.local, made, mine(6));
    barrier();
    OK(landed(put(local, window, 0)));
    barrier();
    EXPECT(window.local, mine(4));
}

static void transfers_follow_copies(kind_t kind) {
    if (rocm) skip("HIP has no setting that makes a device's plain copies block");
    for (size_t size = 301; size < 4 * MIB; size *= 7001) {
        begin_round(kind, kind);
        buffer_t made = blank(DEVICE, size), out = blank(kind, size), in = blank(kind, size);
        messages_follow_copies(made, out, in);
        window_t window = open_window(blank(kind, size));
        accesses_follow_copies(made, out, window);
        close_window(window);
        DROP(made), DROP(out), DROP(in);
    }
}

CASE(guest_plain_copy, GPU) {
    for (kind_t kind = PINNED; kind < KIND_COUNT; kind++) transfers_follow_copies(kind);
}

/* The copy is already queued when the library first meets the context. */
CASE(guest_plain_copy_after_a_late_start, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    connect_ranks();
    gpu_start();
    for (kind_t kind = DEVICE; kind <= VIRTUAL; kind++) {
        gpu_make_current(gpu_new_context(0));
        transfers_follow_copies(kind);
    }
}

/* As cudaSetDeviceFlags does, which replaces them all. */
CASE(guest_plain_copy_after_new_flags, GPU | PAIR | ONCE, .proves = "gpu_ipc gpu_bounce") {
    for (kind_t kind = DEVICE; kind <= VIRTUAL; kind++) {
        if (!rocm) CU(cuCtxSetFlags, 0);
        transfers_follow_copies(kind);
    }
}

/* ---- All that the library does, while the application is in the middle of something */

enum {
    PAUSE = 1,  /* stays quiet for longer than the library keeps anything unused */
    LET_GO = 2, /* also frees, revokes and destroys */
    NO_KERNELS = 4, /* leaves out what the driver does by a kernel: copying managed memory, and clearing an allocation */
    PIECES = 100,
    PIECE = 288,
    LONG = 2 * MIB + 1,
};

/* One kind's buffers, none of which the library has seen. The first half of `exposed` is put to, the second read. */
typedef struct {
    buffer_t out, in, pieces, got, exposed;
    window_t window;
} load_t;

static load_t new_load(kind_t kind) {
    load_t load = {filled(kind, LONG, mine(0)), blank(kind, LONG), blank(kind, PIECES * PIECE), blank(kind, LONG),
                   blank(kind, 2 * LONG)};
    fill(slice(load.exposed, LONG, LONG), mine(1));
    return load;
}

static void move_load(load_t *load) {
    ucs_status_ptr_t requests[2 * PIECES];
    swap_buffers(load->out, load->in);
    for (int i = 0; i < PIECES; i++) {
        requests[2 * i] = irecv(slice(load->pieces, i * PIECE, PIECE), 2);
        requests[2 * i + 1] = isend(slice(load->out, i * PIECE, PIECE), 2);
    }
    for (size_t i = 0; i < COUNT(requests); i++) DONE(requests[i]);
    load->window = open_window(slice(load->exposed, 0, 2 * LONG));
    for (int i = 0; i < PIECES; i++) requests[i] = get(slice(load->got, i * PIECE, PIECE), load->window, LONG);
    for (int i = 0; i < PIECES; i++) DONE(requests[i]);
    DONE(get(load->got, load->window, LONG));
    OK(landed(put(load->out, load->window, 0)));
}

static void check_load(load_t load) {
    EXPECT(load.in, theirs(0));
    EXPECT(load.pieces, theirs(0));
    EXPECT(load.got, theirs(1));
    EXPECT(slice(load.exposed, 0, LONG), theirs(0));
    DROP(load.out), DROP(load.in), DROP(load.pieces), DROP(load.got), DROP(load.exposed);
}

static void work_between(void (*begin)(void), void (*end)(void), unsigned extras) {
    load_t loads[KIND_COUNT];
    kind_t end_kind = extras & NO_KERNELS ? MANAGED : KIND_COUNT;
    connect_ranks();
    for (kind_t kind = 0; kind < end_kind; kind++) loads[kind] = new_load(kind);
    barrier();
    begin();
    for (kind_t kind = 0; kind < end_kind; kind++) move_load(&loads[kind]);
    window_t allocated = allocate_window(extras & NO_KERNELS ? HOST : DEVICE, MIB);
    if (!(extras & LET_GO)) {
        if (extras & PAUSE) progress_for(2);
        barrier();
        end();
    }
    close_window(allocated);
    for (kind_t kind = 0; kind < end_kind; kind++) close_window(loads[kind].window);
    if (extras & LET_GO && extras & PAUSE) progress_for(2);
    stop_library();
    if (extras & LET_GO) end();
    barrier();
    for (kind_t kind = 0; kind < end_kind; kind++) check_load(loads[kind]);
}

static struct {
    void *stream, *context;
    int mode;
    pthread_t thread;
    pthread_barrier_t turn;
} capture;

static void begin_capture(void) { CU(cuStreamBeginCapture_v2, capture.stream, capture.mode); }

static void end_capture(void) {
    void *graph;
    CU(cuStreamEndCapture, capture.stream, &graph);
    CU(cuGraphDestroy, graph);
}

static void *capture_until_told(void *unused) {
    gpu_make_current(capture.context);
    begin_capture();
    pthread_barrier_wait(&capture.turn);
    pthread_barrier_wait(&capture.turn);
    end_capture();
    return NULL;
}

static void begin_capture_elsewhere(void) {
    capture.context = gpu_current();
    EQUAL(pthread_create(&capture.thread, NULL, capture_until_told, NULL), 0);
    pthread_barrier_wait(&capture.turn);
}

static void end_capture_elsewhere(void) {
    pthread_barrier_wait(&capture.turn);
    EQUAL(pthread_join(capture.thread, NULL), 0);
}

static void work_in_each_capture(void (*begin)(void), void (*end)(void), int stream_flags) {
    gpu_start();
    CU(cuStreamCreate, &capture.stream, stream_flags);
    EQUAL(pthread_barrier_init(&capture.turn, NULL, 2), 0);
    for (capture.mode = CAPTURE_GLOBAL; capture.mode <= CAPTURE_RELAXED; capture.mode++)
        work_between(begin, end, LET_GO | (capture.mode == CAPTURE_GLOBAL ? PAUSE : 0));
}

CASE(guest_capture, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    work_in_each_capture(begin_capture, end_capture, NON_BLOCKING);
}

CASE(guest_capture_of_a_blocking_stream, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    work_in_each_capture(begin_capture, end_capture, BLOCKING);
}

CASE(guest_capture_on_another_thread, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    work_in_each_capture(begin_capture_elsewhere, end_capture_elsewhere, NON_BLOCKING);
}

CASE(guest_capture_of_a_blocking_stream_on_another_thread, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    work_in_each_capture(begin_capture_elsewhere, end_capture_elsewhere, BLOCKING);
}

CASE(guest_kernel_in_a_blocking_stream, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    gpu_start();
    work_between(gpu_hold, gpu_let_go, PAUSE | LET_GO);
}

/* The library cannot see this kernel, so it must make no call that waits while it has nothing to give back. */
CASE(guest_kernel_in_a_non_blocking_stream, GPU | PAIR | BARE | ONCE, .proves = "shm gpu_ipc") {
    gpu_start();
    work_between(gpu_hold_unseen, gpu_let_go, PAUSE);
}

CASE(guest_kernel_outlasts_a_network_worker, GPU | PAIR | BARE | ONCE, .proves = "tcp") {
    setenv("UCX_TLS", "tcp", true);
    gpu_start();
    connect_ranks();
    buffer_t out = filled(DEVICE, LONG, mine(0)), in = blank(DEVICE, LONG);
    gpu_hold_unseen();
    swap_buffers(out, in);
    stop_library();
    gpu_let_go();
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

static bool is_allocated(buffer_t buffer) {
    void *base;
    size_t size;
    return !CALL(cuMemGetAddressRange_v2, &base, &size, buffer.data);
}

CASE(guest_free_is_put_off_and_not_forgotten, GPU | PAIR | ONCE | SILENT) {
    window_t window = allocate_window(DEVICE, MIB);
    gpu_hold();
    close_window(window);
    progress_for(0.6);
    CHECK(is_allocated(window.local));
    gpu_let_go();
    WAIT_UNTIL(!is_allocated(window.local));
}

CASE(guest_free_is_not_put_off_on_a_full_gpu, GPU | PAIR | ONCE | SILENT) {
    enum { OUT_OF_MEMORY = 2 };
    const char *allocate = rocm ? "hipMalloc" : "cuMemAlloc", *release = rocm ? "hipFree" : "cuMemFree";
    uint64_t before = gpu_calls(release);
    window_t window = allocate_window(DEVICE, MIB);
    occupy_default_stream();
    close_window(window);
    EQUAL(gpu_calls(release), before);
    ((void (*)(const char *, unsigned, uint64_t))gpu_symbol("ferrywire_sim_fail"))(allocate, OUT_OF_MEMORY, 1);
    window = allocate_window(DEVICE, MIB);
    EQUAL(gpu_calls(release), before + 1);
    close_window(window);
}

/* A post that asked after the default stream could only be waiting for it. */
CASE(guest_posts_ignore_the_default_stream, GPU | PAIR | ONCE, .proves = "shm") {
    if (!gpu_is_simulated()) skip("only the simulated driver counts calls");
    uint64_t (*queries)(void) = gpu_symbol("ferrywire_sim_default_queries");
    for (kind_t kind = DEVICE; kind < KIND_COUNT; kind++) {
        buffer_t out = filled(kind, PIECE, mine(0)), in = blank(kind, PIECE);
        uint64_t before = queries();
        gpu_hold();
        swap_buffers(out, in);
        EQUAL(queries(), before);
        barrier();
        gpu_let_go();
        EXPECT(in, theirs(0));
        DROP(out), DROP(in);
    }
}

/* Every multiprocessor is taken by a kernel that waits for these very transfers, so no copy may need one. */
static void work_on_a_full_gpu(void) {
    if (rocm) skip("HIP's own copies are kernels");
    work_between(gpu_fill, gpu_let_go, NO_KERNELS);
}

CASE(guest_kernel_fills_the_gpu, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    gpu_start();
    work_on_a_full_gpu();
}

CASE(guest_kernel_fills_the_gpu_without_turns, GPU | PAIR | BARE | ONCE, .proves = "gpu_ipc gpu_bounce") {
    gpu_start_without_turns();
    if (!gpu_is_simulated()) skip("under MPS, one rank's kernel would keep the other's from starting");
    work_on_a_full_gpu();
}

/* Comes after what the default stream holds. */
static void *busy_stream;

/* As a model server does, which queues its next step before it waits for the last. */
static void step_without_a_pause(void) {
    static void *events[2];
    static int turn;
    if (!events[turn]) CU(cuEventCreate, &events[turn], 0);
    occupy_default_stream();
    CU(cuEventRecord, events[turn], busy_stream);
    turn ^= 1;
    if (events[turn]) CU(cuEventSynchronize, events[turn]);
    progress();
}

CASE(guest_busy_gpu_lets_go_of_a_dead_peer, GPU | PAIR | ONCE, .proves = "gpu_ipc") {
    const size_t huge = 3072 * MIB;
    if (rocm) skip("the case steps with CUDA's calls");
    size_t plenty = gpu_free_bytes();
    if (swap_number(plenty < 4 * huge) || plenty < 4 * huge) skip("the GPU has under 12 GiB free");
    buffer_t cache = {.kind = DEVICE, .size = rank ? huge : MIB}, got = blank(DEVICE, MIB);
    cache.data = gpu_alloc(DEVICE, cache.size);
    fill(slice(cache, 0, MIB), mine(0));
    window_t window = open_window(cache);
    if (!rank) DONE(get(got, window, 0));
    barrier();
    while (rank) pause();
    EXPECT(got, theirs(0));
    CU(cuStreamCreate, &busy_stream, BLOCKING);
    step_without_a_pause();
    kill_peer();
    double since = now();
    while (gpu_free_bytes() < plenty - huge / 2) step_without_a_pause();
    expect_within(2, since, "the return of a dead peer's GPU memory");
}
