/* scale NAME TEST: how costs grow with endpoints, waiting messages and threads, and what starting costs. */
#include "bench.h"
#include <pthread.h>
#include <sys/resource.h>

static const budget_t budget = {.batch_seconds = 0.005, .batches = MOST_BATCHES, .most_seconds = 0.3};
static const char *name;

static void idle_step(void) {
    for (int i = 0; !rank && i < 100; i++) ucp_worker_progress(worker);
}

static void flush_step(void) {
    for (int i = 0; !rank && i < 100; i++) await(ucp_worker_flush_nbx(worker, &plain));
}

/* Each endpoint of rank 0 leads to a worker of its own in rank 1, and has carried a message each way. */
static void idle(void (*step)(void)) {
    struct rlimit files;
    CHECK(!getrlimit(RLIMIT_NOFILE, &files));
    files.rlim_cur = files.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &files));
    start_pair(false);
    open_context(0, false);
    for (uint64_t count = 1; count <= 1000; count++) {
        if (rank || !worker) worker = open_worker();
        ucp_worker_attr_t local = address_of(worker);
        ep = open_endpoint(worker, swap(local.address, local.address_length));
        uint64_t echo = 0;
        ucs_status_ptr_t receiving = tag_receive(&echo, sizeof echo, PAYLOAD);
        await(tag_send(&count, sizeof count, PAYLOAD));
        await(receiving);
        EQUAL(echo, count);
        barrier();
        if (count == 1 || count == 1000) pair_figure(name, count, seconds_per_step(step, budget) / 100 * 1e9, "ns");
    }
    end_pair();
}

enum { DEEPEST = 100000 };

static size_t depth;
static uint64_t numbers[DEEPEST];
static ucs_status_ptr_t requests[DEEPEST];

static void post_number(size_t n) {
    requests[n] = rank ? tag_receive(&numbers[n], sizeof *numbers, distinct_tag(n))
                       : tag_send(&numbers[n], sizeof *numbers, distinct_tag(n));
}

/* One side posts all of its operations. The other then meets them last first, and only that is timed. */
static double match_once(bool unexpected) {
    bool waits = rank != unexpected;
    for (size_t n = 0; n < depth; n++) numbers[n] = rank ? 0 : distinct_tag(n);
    for (size_t n = 0; waits && n < depth; n++) post_number(n);
    /* Messages arrive in order, so this one follows all that are unexpected. */
    char byte = 0;
    await(waits ? tag_send(&byte, 1, PAYLOAD) : tag_receive(&byte, 1, PAYLOAD));
    double start = now();
    for (size_t n = depth; n--;) {
        if (!waits) post_number(n);
        await(requests[n]);
    }
    if (!unexpected) acknowledge();
    uint64_t here = (now() - start) * 1e9, there = swap_number(here);
    for (size_t n = 0; n < depth; n++) EQUAL(numbers[n], distinct_tag(n));
    return (double)(waits ? there : here) / depth;
}

static void matching(bool unexpected) {
    start_pair(false);
    connect_pair(0);
    for (depth = 100; depth <= DEEPEST; depth *= 10) {
        double times[MOST_BATCHES];
        int count = depth < DEEPEST ? MOST_BATCHES : 3;
        for (int i = 0; i < count; i++) times[i] = match_once(unexpected);
        pair_figure(name, depth, median(times, count), "ns");
    }
    end_pair();
}

enum { WINDOW = 64, MOST_THREADS = 8 };

static pthread_barrier_t together;

static struct lane {
    pthread_t thread;
    int core;
    double rate;
} lanes[MOST_THREADS];

static void pass_window(ucp_worker_h sender, ucp_ep_h through, ucp_worker_h receiver, uint64_t number) {
    ucs_status_ptr_t pending[2 * WINDOW];
    uint64_t got[WINDOW];
    for (int i = 0; i < WINDOW; i++) pending[i] = ucp_tag_recv_nbx(receiver, &got[i], sizeof *got, PAYLOAD, ALL_BITS, &plain);
    for (int i = 0; i < WINDOW; i++) pending[WINDOW + i] = ucp_tag_send_nbx(through, &number, sizeof number, PAYLOAD, &plain);
    for (int i = 0; i < 2 * WINDOW; i++) {
        while (in_progress(pending[i])) ucp_worker_progress(receiver), ucp_worker_progress(sender);
        await_on(i < WINDOW ? receiver : sender, pending[i]);
    }
    for (int i = 0; i < WINDOW; i++) EQUAL(got[i], number);
}

static void *drive_lane(void *argument) {
    struct lane *lane = argument;
    pin(lane->core);
    ucp_worker_h sender = open_worker(), receiver = open_worker();
    ucp_ep_h through = open_endpoint(sender, address_of(receiver).address);
    uint64_t windows = 0;
    pass_window(sender, through, receiver, ~windows);
    pthread_barrier_wait(&together);
    double start = now();
    while (windows % 16 || now() - start < 0.2) pass_window(sender, through, receiver, windows++);
    lane->rate = windows * WINDOW / (now() - start);
    return NULL;
}

/* Each thread sends between two workers of its own. All share one context. */
static void threads(void) {
    cpu_set_t cores;
    open_context(0, true);
    for (int count = 1; count <= MOST_THREADS && count <= allowed_cores(&cores); count *= 2) {
        double rate = 0;
        pthread_barrier_init(&together, NULL, count);
        for (int i = 0; i < count; i++) {
            lanes[i].core = i;
            CHECK(!pthread_create(&lanes[i].thread, NULL, drive_lane, &lanes[i]));
        }
        for (int i = 0; i < count; i++) pthread_join(lanes[i].thread, NULL), rate += lanes[i].rate;
        pthread_barrier_destroy(&together);
        figure(name, count, rate / 1e6, "Mmsg/s");
    }
}

/* Up to the address, which a library could otherwise put work off for. */
static void startup(void) {
    pin(0);
    double start = now();
    open_context(0, false);
    address_of(open_worker());
    figure(name, 0, (now() - start) * 1e3, "ms");
}

int main(int argc, char **argv) {
    if (argc != 3) FAIL("usage: scale NAME idle|flush|posted|unexpected|threads|startup");
    name = argv[1];
    if (!strcmp(argv[2], "idle")) idle(idle_step);
    else if (!strcmp(argv[2], "flush")) idle(flush_step);
    else if (!strcmp(argv[2], "posted")) matching(false);
    else if (!strcmp(argv[2], "unexpected")) matching(true);
    else if (!strcmp(argv[2], "threads")) threads();
    else if (!strcmp(argv[2], "startup")) startup();
    else FAIL("there is no test %s", argv[2]);
    _exit(EXIT_SUCCESS);
}
