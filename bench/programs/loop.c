/* loop NAME pair|self WAY SIZE...: the time of a round of kernel, exchange and kernel.
 *
 * Every round adds to what the round before has received, so one that ran out of turn spoils the result. */
#include "../../tests/c/harness/extensions.h"
#include "bench.h"
#include "kernel.h"
#include "nccl.h"

enum { MOST_ROUNDS = 64, NON_BLOCKING = 1, CAPTURE_GLOBALLY = 0 };

static const budget_t budget = {.batch_seconds = 0.01, .batches = 9, .most_seconds = 0.2};

static bool alone;
static void *stream, *graph;
static buffer_t state, out, in;
static uint32_t rounds;
static ucs_status_ptr_t requests[2 * MOST_ROUNDS];
static size_t pending;
static ferrywire_channel_h channels[2];

/* Looks a call up once, as that takes a good part of a round. */
#define CACHED(type, lookup)        \
    ({                              \
        static type found;          \
        if (!found) found = lookup; \
        found;                      \
    })
#define FERRYWIRE(name, ...) CACHED(__typeof__(&name), extension(#name))(__VA_ARGS__)

/* ---- the exchanges */

static void synchronised(void) {
    CU(cuStreamSynchronize, stream);
    ucs_status_ptr_t receiving = tag_receive(in.data, in.size, PAYLOAD);
    await(tag_send(out.data, out.size, PAYLOAD));
    await(receiving);
}

static void unattended(void) {
    ferrywire_stream_t holding = {stream}, overlapping = {stream, FERRYWIRE_STREAM_OVERLAP};
    requests[pending++] = FERRYWIRE(ferrywire_tag_recv_on, overlapping, ep, in.data, in.size, PAYLOAD, ALL_BITS, &plain);
    requests[pending++] = FERRYWIRE(ferrywire_tag_send_on, holding, ep, out.data, out.size, PAYLOAD, &plain);
}

static void ordered(void) {
    unattended();
    ucp_worker_progress(worker);
}

static void on_channels(void) {
    OK(FERRYWIRE(ferrywire_channel_start, (ferrywire_stream_t){stream}, channels, COUNT(channels)));
}

static void on_nccl(void) { nccl_exchange(stream, out, in); }

typedef struct {
    const char *name;
    void (*exchange)(void);
    int rounds;   /* in a step; an even number */
    int in_graph; /* the rounds of one graph launch, or 0 for no graph */
    bool drains;  /* a step ends by waiting for the stream */
} way_t;

static const way_t ways[] = {
    {"synchronised", synchronised, 16},
    {"ordered", ordered, 16},
    {"unattended", unattended, MOST_ROUNDS, 0, true},
    {"channels", on_channels, MOST_ROUNDS, 0, true},
    {"channels_graph_of_1", on_channels, MOST_ROUNDS, 1, true},
    {"channels_graph", on_channels, MOST_ROUNDS, MOST_ROUNDS, true},
    {"nccl_graph", on_nccl, MOST_ROUNDS, MOST_ROUNDS, true},
    {"nccl_two_hosts", on_nccl, MOST_ROUNDS, 0, true},
};
static const way_t *way;

/* ---- the measurement */

static void queue_round(void) {
    add_on(stream, out, state, 1);
    way->exchange();
    add_on(stream, state, in, 2);
}

static void step(void) {
    typedef int (*launch_t)(void *, void *);
    if (alone && rank) return;
    if (graph)
        for (int i = 0; i < way->rounds; i += way->in_graph)
            EQUAL(CACHED(launch_t, gpu_symbol("cuGraphLaunch"))(graph, stream), 0);
    else
        for (int i = 0; i < way->rounds; i++) queue_round();
    if (way->drains) CU(cuStreamSynchronize, stream);
    while (pending) await(requests[--pending]);
    rounds += way->rounds;
}

static void open_channels(void) {
    ferrywire_channel_params_t ends[] = {{FERRYWIRE_CHANNEL_SEND, PAYLOAD, out.data, out.size, .timeout = 5},
                                         {FERRYWIRE_CHANNEL_RECV, PAYLOAD, in.data, in.size, .timeout = 5}};
    for (size_t i = 0; i < COUNT(ends); i++)
        requests[pending++] = EXTENSION(ferrywire_channel_open, ep, &ends[i], &channels[i], &plain);
    while (pending) await(requests[--pending]);
}

static void check_channels(void) {
    for (size_t i = 0; i < COUNT(channels); i++) {
        OK(EXTENSION(ferrywire_channel_status, channels[i]));
        const char *path = EXTENSION(ferrywire_channel_path, channels[i]);
        if (getenv("CUDA_MPS_PIPE_DIRECTORY") && strcmp(path, "gpu_ipc")) FAIL("under MPS, a channel took %s", path);
    }
}

static void capture(void) {
    void *captured;
    CU(cuStreamBeginCapture_v2, stream, CAPTURE_GLOBALLY);
    for (int i = 0; i < way->in_graph; i++) queue_round();
    CU(cuStreamEndCapture, stream, &captured);
    CU(cuGraphInstantiateWithFlags, &graph, captured, 0ull);
}

static void measure(const char *name, size_t size) {
    size_t count = size / sizeof(uint32_t);
    uint32_t *values = malloc(size);
    for (size_t i = 0; i < count; i++) values[i] = 7 * i + rank;
    state = aligned(DEVICE, size), out = aligned(DEVICE, size), in = aligned(DEVICE, size);
    store(state, values);
    rounds = 0, graph = NULL;
    if (way->exchange == on_channels) open_channels();
    if (way->exchange == on_nccl) step(); /* it connects at its first exchange */
    if (way->in_graph) capture();
    double seconds = seconds_per_step(step, budget);
    CU(cuStreamSynchronize, stream);
    if (way->exchange == on_channels) check_channels();
    load(values, state);
    /* After an even number of rounds, each rank has its own values back. */
    for (size_t i = 0; i < count; i++) EQUAL(values[i], (uint32_t)(7 * i + rank + 3 * rounds));
    pair_figure(name, size, seconds / way->rounds * 1e6, "us");
    free(values);
}

int main(int argc, char **argv) {
    if (argc < 5) FAIL("usage: loop NAME pair|self WAY SIZE...");
    alone = !strcmp(argv[2], "self");
    for (size_t i = 0; i < COUNT(ways); i++)
        if (!strcmp(argv[3], ways[i].name)) way = &ways[i];
    if (!way) FAIL("there is no way %s", argv[3]);
    cpu_set_t cores;
    allowed_cores(&cores);
    start_pair(true);
    load_kernel();
    CU(cuStreamCreate, &stream, NON_BLOCKING);
    if (way->exchange == on_nccl) {
        /* Its threads would otherwise share one core with this one, which spins. */
        CHECK(!sched_setaffinity(0, sizeof cores, &cores));
        nccl_start(!strcmp(way->name, "nccl_two_hosts"));
    } else {
        connect_pair(0);
    }
    if (alone) ep = open_endpoint(worker, address_of(worker).address);
    for (int i = 4; i < argc; i++) measure(argv[1], strtoul(argv[i], NULL, 10));
    end_pair();
}
