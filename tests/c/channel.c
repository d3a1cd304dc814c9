/* Channels. No case progresses while a stream waits, unless it says so. */
#include "harness/streams.h"
#include <math.h>

#define START(stream, channels, count) EXTENSION(ferrywire_channel_start, stream, channels, count)
#define STATUS_OF(channel) EXTENSION(ferrywire_channel_status, channel)
#define CLOSE(channel) EXTENSION(ferrywire_channel_close, channel, &plain)

enum { SEND = FERRYWIRE_CHANNEL_SEND, RECEIVE = FERRYWIRE_CHANNEL_RECV };

static ucs_status_ptr_t open_end(unsigned direction, buffer_t buffer, ucp_tag_t tag, double timeout,
                                 ferrywire_channel_h *channel) {
    ferrywire_channel_params_t params = {direction, tag, buffer.data, buffer.size, timeout};
    return EXTENSION(ferrywire_channel_open, ep, &params, channel, &plain);
}

/* A channel each way. The receive comes first, as the order within a start must not matter. */
typedef struct {
    buffer_t in, out;
    ferrywire_channel_h ends[2];
} pair_t;

static pair_t open_pair(buffer_t in, buffer_t out, double timeout) {
    pair_t pair = {in, out};
    ucs_status_ptr_t receiving = open_end(RECEIVE, in, 1, timeout, &pair.ends[0]);
    DONE(open_end(SEND, out, 1, timeout, &pair.ends[1]));
    DONE(receiving);
    return pair;
}

static pair_t device_pair(size_t size, double timeout) {
    return open_pair(blank(DEVICE, size), filled(DEVICE, size, mine(0)), timeout);
}

static void close_pair(pair_t pair) {
    for (int i = 0; i < 2; i++) DONE(CLOSE(pair.ends[i]));
    DROP(pair.in), DROP(pair.out);
}

static bool is_direct(ferrywire_channel_h channel) {
    return !strcmp(EXTENSION(ferrywire_channel_path, channel), "gpu_ipc");
}

/* Several rounds through the same two buffers are queued before the first has begun. True if the GPUs served them. */
static bool run_loop(ferrywire_stream_t stream, size_t size) {
    enum { ROUNDS = 3 };
    pair_t pair = open_pair(blank(to, size), blank(from, size), 0);
    buffer_t sources[ROUNDS], results[ROUNDS];
    for (int n = 0; n < ROUNDS; n++) sources[n] = filled(DEVICE, size, mine(n)), results[n] = blank(DEVICE, size);
    for (int n = 0; n < ROUNDS; n++) {
        /* A driver cannot queue a copy to pageable memory. */
        if (from == HOST) SYNCHRONIZE(stream);
        if (from == HOST) fill(pair.out, mine(n));
        else copy_on(stream, pair.out, sources[n]);
        OK(START(stream, pair.ends, 2));
        if (to == HOST) SYNCHRONIZE(stream);
        copy_on(stream, results[n], pair.in);
    }
    SYNCHRONIZE(stream);
    for (int i = 0; i < 2; i++) OK(STATUS_OF(pair.ends[i]));
    bool was_direct = is_direct(pair.ends[0]);
    close_pair(pair);
    for (int n = 0; n < ROUNDS; n++) EXPECT(results[n], theirs(n)), DROP(sources[n]), DROP(results[n]);
    return was_direct;
}

static bool is_set(const char *name, const char *value) { return getenv(name) && !strcmp(getenv(name), value); }

CASE(channel_loop, GPU | BULK) {
    ferrywire_stream_t stream = new_stream();
    from = to = DEVICE;
    /* The report knows nothing of what the GPUs do by themselves. */
    exchange(ep, 3 * MIB);
    bool is_side_by_side = options.self || options.two_gpus || is_set("FERRYWIRE_SIM_MPS", "1");
    bool can_be_direct = !options.rocm && is_side_by_side && !is_set("FERRYWIRE_SIM_TOPOLOGY", "ab");
    for (size_t size = 288; size < 4 * MIB; size *= 3701) {
        bool was_direct = run_loop(stream, size);
        if (gpu_is_simulated()) EQUAL(was_direct, can_be_direct);
    }
    end_stream(stream);
}

static void try_all_kinds(bool expects_direct) {
    ferrywire_stream_t stream = new_stream();
    exchange(ep, 8);
    for (from = 0; from < KIND_COUNT; from++) {
        to = (from + 3) % KIND_COUNT;
        bool was_direct = run_loop(stream, 70001);
        if (expects_direct) EQUAL(was_direct, from >= DEVICE && to >= DEVICE);
    }
    from = POOL, to = VIRTUAL;
    EACH_SIZE(size) CHECK(run_loop(stream, size) || !expects_direct || !size);
    end_stream(stream);
}

CASE(channel_on_any_memory, GPU | ONCE) { try_all_kinds(false); }

CASE(channel_on_any_memory_between_gpus, GPU | BARE | ONCE | PAIR) {
    gpu_start_without_turns();
    connect_ranks();
    try_all_kinds(true);
}

/* More ends than one launch takes, at every alignment, matched in order under two tags. One is in host memory. */
CASE(channel_faces_start_together, GPU | BARE | ONCE | PAIR) {
    enum { FACES = 18 };
    gpu_start_without_turns();
    connect_ranks();
    ferrywire_stream_t stream = new_stream();
    buffer_t out = blank(DEVICE, FACES * 64 * KIB), in = blank(DEVICE, FACES * 64 * KIB), faces[FACES];
    buffer_t on_host = blank(HOST, 64 * KIB);
    ferrywire_channel_h ends[2 * FACES];
    ucs_status_ptr_t matches[2 * FACES];
    for (int i = 0; i < FACES; i++) {
        faces[i] = slice(i ? in : on_host, i * 64 * KIB + 5 * i % 16, 3001 * i + 7);
        buffer_t face = slice(out, i * 64 * KIB + i, faces[i].size);
        fill(face, mine(i));
        matches[2 * i] = open_end(RECEIVE, faces[i], i % 2, 0, &ends[2 * i]);
        matches[2 * i + 1] = open_end(SEND, face, i % 2, 0, &ends[2 * i + 1]);
    }
    for (int i = 0; i < 2 * FACES; i++) DONE(matches[i]);
    for (int i = 0; i < 2 * FACES; i++) EQUAL(is_direct(ends[i]), i > 1);
    for (int n = 0; n < 3; n++) OK(START(stream, ends, 2 * FACES));
    end_stream(stream);
    for (int i = 0; i < FACES; i++) EXPECT(faces[i], theirs(i));
    for (int i = 0; i < 2 * FACES; i++) DONE(CLOSE(ends[i]));
    DROP(out), DROP(in), DROP(on_host);
}

/* What is tried on both ways: as the machine has it, and where the GPUs serve the channel. */
#define ON_BOTH_WAYS(name, traits)                          \
    static void try_##name(void);                           \
    CASE(name, GPU | traits) {                              \
        exchange(ep, 8);                                    \
        try_##name();                                       \
    }                                                       \
    CASE(name##_between_gpus, GPU | BARE | ONCE | PAIR) {         \
        gpu_start_without_turns();                          \
        connect_ranks();                                    \
        exchange(ep, 8);                                    \
        try_##name();                                       \
    }                                                       \
    static void try_##name(void)

static void *capture(ferrywire_stream_t stream, const ferrywire_channel_h *ends, size_t count) {
    enum { GLOBAL };
    void *graph, *executable;
    CU(cuStreamBeginCapture_v2, stream.handle, GLOBAL);
    ucs_status_t status = START(stream, ends, count);
    CU(cuStreamEndCapture, stream.handle, &graph);
    if (!rocm) CU(cuGraphInstantiateWithFlags, &executable, graph, 0ul);
    CU(cuGraphDestroy, graph);
    EQUAL(status, rocm ? UCS_ERR_UNSUPPORTED : UCS_OK);
    return rocm ? NULL : executable;
}

/* On HIP, which has refused the capture, these are plain starts. */
static void replay(void *graph, ferrywire_stream_t stream, const ferrywire_channel_h *ends, size_t count) {
    if (graph) CU(cuGraphLaunch, graph, stream.handle);
    else START(stream, ends, count);
}

ON_BOTH_WAYS(channel_replays_in_a_graph, ONCE) {
    ferrywire_stream_t stream = new_stream();
    pair_t pair = device_pair(4099, 0);
    void *graph = capture(stream, pair.ends, 2);
    EXPECT_BLANK(pair.in);
    for (int n = 0; n < 6; n++) {
        fill(pair.out, mine(n));
        replay(n % 3 ? graph : NULL, stream, pair.ends, 2);
        SYNCHRONIZE(stream);
        EXPECT(pair.in, theirs(n));
    }
    for (int i = 0; i < 2; i++) DONE(CLOSE(pair.ends[i]));
    /* The graph keeps what it needs of ours. */
    progress_for(0.3);
    for (int n = 0; graph && n < 3; n++) CU(cuGraphLaunch, graph, stream.handle);
    end_stream(stream);
    if (graph) CU(cuGraphExecDestroy, graph);
    DROP(pair.in), DROP(pair.out);
}

/* The sender is one message ahead at most, and what it has sent outlives its end. */
ON_BOTH_WAYS(channel_holds_a_fast_sender_back, ONCE | PAIR) {
    ferrywire_stream_t stream = new_stream();
    pair_t pair = device_pair(MIB + 3, 0);
    buffer_t second = filled(DEVICE, MIB + 3, mine(1));
    if (rank) {
        OK(START(stream, &pair.ends[1], 1));
        SYNCHRONIZE(stream);
        copy_on(stream, pair.out, second);
        OK(START(stream, &pair.ends[1], 1));
        for (double since = now(); now() - since < 0.02;) EQUAL(CALL(cuStreamQuery, stream.handle), NOT_READY);
        idle_barrier();
        SYNCHRONIZE(stream);
        close_pair(pair);
        idle_barrier();
    } else {
        for (int n = 0; n < 2; n++) {
            idle_barrier();
            OK(START(stream, pair.ends, 1));
            SYNCHRONIZE(stream);
            EXPECT(pair.in, theirs(n));
        }
        OK(STATUS_OF(pair.ends[0]));
        OK(START(stream, pair.ends, 1));
        SYNCHRONIZE(stream);
        STATUS(STATUS_OF(pair.ends[0]), UCS_ERR_CONNECTION_RESET);
        STATUS(START(stream, pair.ends, 1), UCS_ERR_CONNECTION_RESET);
        close_pair(pair);
    }
    end_stream(stream);
    DROP(second);
}

ON_BOTH_WAYS(channel_outlives_its_peer, PAIR) {
    ferrywire_stream_t stream = new_stream();
    pair_t pair = device_pair(70001, 0);
    void *graph = capture(stream, pair.ends, 2);
    replay(graph, stream, pair.ends, 2);
    SYNCHRONIZE(stream);
    EXPECT(pair.in, theirs(0));
    barrier();
    while (rank) progress();
    for (int n = 0; n < 20; n++) replay(graph, stream, pair.ends, 2);
    kill_peer();
    double since = now();
    SYNCHRONIZE(stream);
    expect_within(1, since, "the stream's release");
    for (int i = 0; i < 2; i++) REFUSED(STATUS_OF(pair.ends[i]));
    if (graph) CU(cuGraphExecDestroy, graph);
    end_stream(stream);
    close_pair(pair);
}

/* The peer, which has no timeout, hears of it. */
ON_BOTH_WAYS(channel_start_times_out, ONCE | PAIR) {
    ferrywire_stream_t stream = new_stream();
    pair_t pair = device_pair(70001, rank ? 0 : 0.03);
    /* Time that no start spends waiting does not count. */
    usleep(50000);
    OK(STATUS_OF(pair.ends[0]));
    if (rank) idle_barrier();
    double since = now();
    for (int n = 0; n < 3; n++) START(stream, &pair.ends[rank], 1);
    end_stream(stream);
    expect_within(1, since, "the stream's release");
    CHECK(rank || now() - since >= 0.03);
    STATUS(STATUS_OF(pair.ends[rank]), rank ? UCS_ERR_CONNECTION_RESET : UCS_ERR_TIMED_OUT);
    if (!rank) idle_barrier();
    idle_barrier();
    close_pair(pair);
}

/* By its own close, by its endpoint's, and by the end of its worker. */
ON_BOTH_WAYS(channel_close_releases_the_stream, ONCE | PAIR) {
    ferrywire_stream_t stream = new_stream();
    pair_t closed = device_pair(288, 0), cut = device_pair(288, 0);
    OK(START(stream, closed.ends, 1));
    idle_barrier();
    close_pair(closed);
    CU(cuStreamQuery, stream.handle);

    OK(START(stream, cut.ends, 1));
    barrier();
    ucp_ep_h other = connect_peer(NULL);
    close_with_peer(ep);
    SYNCHRONIZE(stream);
    REFUSED(STATUS_OF(cut.ends[0]));
    close_pair(cut);

    ep = other;
    pair_t left = device_pair(288, 0);
    OK(START(stream, left.ends, 1));
    barrier();
    ucp_worker_destroy(worker);
    end_stream(stream);
    DROP(left.in), DROP(left.out);
    worker = new_worker(context, UCS_THREAD_MODE_SINGLE);
    ep = connect_peer(NULL);
}

/* The driver stops other threads' calls while it waits for the GPU, so a channel must need none. */
ON_BOTH_WAYS(channel_survives_calls_that_wait, ONCE | PAIR) {
    if (gpu_is_simulated()) skip("the simulated driver takes such a wait for a deadlock");
    ferrywire_stream_t stream = new_stream();
    pair_t pair = device_pair(70001, 0);
    char *spare = gpu_alloc(DEVICE, 4 * MIB);
    if (rank) usleep(300000);
    /* More than the driver's queue holds. */
    for (int n = 0; n < 1500; n++) OK(START(stream, pair.ends, 2));
    SYNCHRONIZE(stream);
    if (rank) usleep(300000);
    OK(START(stream, pair.ends, 2));
    last_step = HERE;
    gpu_free(DEVICE, spare, 4 * MIB);
    end_stream(stream);
    OK(STATUS_OF(pair.ends[0]));
    EXPECT(pair.in, theirs(0));
    close_pair(pair);
}

/* A mailbox is given back, but not while a start waits: the simulated driver would take that free for a deadlock. */
CASE(channel_gives_its_memory_back, GPU | BARE | ONCE | PAIR | SILENT) {
    gpu_start_without_turns();
    connect_ranks();
    ferrywire_stream_t stream = new_stream();
    pair_t waiting = device_pair(8, 0), large = device_pair(3 * MIB, 0);
    uint64_t frees = gpu_calls("cuMemFree"), closes = gpu_calls("cuIpcCloseMemHandle");
    OK(START(stream, waiting.ends, 1));
    for (int i = 0; i < 2; i++) DONE(CLOSE(large.ends[i]));
    progress_for(0.3);
    EQUAL(gpu_calls("cuMemFree"), frees);
    barrier();
    for (int i = 0; i < 2; i++) DONE(CLOSE(waiting.ends[i]));
    WAIT_UNTIL(gpu_calls("cuMemFree") > frees && gpu_calls("cuIpcCloseMemHandle") > closes);
    barrier();
    end_stream(stream);
    DROP(waiting.in), DROP(waiting.out), DROP(large.in), DROP(large.out);
}

CASE(channel_refuses_bad_input, GPU | ONCE) {
    ferrywire_stream_t stream = new_stream();
    buffer_t buffer = blank(DEVICE, 288), past_the_end = buffer;
    ferrywire_channel_h end = NULL, other;
    past_the_end.size = 64 * MIB;
    STATUS(UCS_PTR_STATUS(open_end(0, buffer, 1, 0, &end)), UCS_ERR_INVALID_PARAM);
    STATUS(UCS_PTR_STATUS(open_end(SEND, buffer, 1, -1, &end)), UCS_ERR_INVALID_PARAM);
    STATUS(UCS_PTR_STATUS(open_end(SEND, buffer, 1, NAN, &end)), UCS_ERR_INVALID_PARAM);
    STATUS(UCS_PTR_STATUS(open_end(SEND, buffer, 1, 0, NULL)), UCS_ERR_INVALID_PARAM);
    STATUS(UCS_PTR_STATUS(open_end(SEND, past_the_end, 1, 0, &end)), UCS_ERR_OUT_OF_RANGE);
    STATUS(START(stream, &end, 1), UCS_ERR_INVALID_PARAM);

    /* Ends that were taken back match nothing, and no tagged message does. */
    for (unsigned direction = SEND; direction <= RECEIVE; direction++) {
        ucs_status_ptr_t unmatched = open_end(direction, buffer, 1, 0, &end);
        exchange(ep, 8);
        STATUS(STATUS_OF(end), UCS_INPROGRESS);
        CHECK(!EXTENSION(ferrywire_channel_path, end));
        STATUS(START(stream, &end, 1), UCS_ERR_INVALID_PARAM);
        TIME_OUT(unmatched, 0);
        STATUS(finish(unmatched), UCS_ERR_TIMED_OUT);
        DONE(CLOSE(end));
        exchange(ep, 8);
    }
    ucs_status_ptr_t too_short = open_end(RECEIVE, slice(buffer, 0, 287), 1, 0, &end);
    STATUS(finish(open_end(SEND, buffer, 1, 0, &other)), UCS_ERR_MESSAGE_TRUNCATED);
    STATUS(finish(too_short), UCS_ERR_MESSAGE_TRUNCATED);
    STATUS(START(stream, &end, 1), UCS_ERR_MESSAGE_TRUNCATED);
    DONE(CLOSE(end));
    DONE(CLOSE(other));

    pair_t longer = open_pair(buffer, filled(DEVICE, 100, mine(0)), 0);
    STATUS(START(overlapping(stream), longer.ends, 2), UCS_ERR_INVALID_PARAM);
    STATUS(START(stream, ((ferrywire_channel_h[]){longer.ends[0], longer.ends[0]}), 2), UCS_ERR_INVALID_PARAM);
    OK(START(stream, longer.ends, 2));
    end_stream(stream);
    EXPECT(slice(buffer, 0, 100), theirs(0));
    EXPECT_BLANK(slice(buffer, 100, 188));
    close_pair(longer);
}
