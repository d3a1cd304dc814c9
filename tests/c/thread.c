/* The three thread modes. The threads that move GPU buffers have no GPU context of their own. */
#include "harness/harness.h"
#include <pthread.h>
#include <sched.h>

enum { THREADS = 3, MESSAGES = 24, LONGEST = 70001 };

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_tag_t tag;
    buffer_t out, in;
    pthread_mutex_t *turn; /* held around every call, in serialized mode */
} lane_t;

static int busy_lanes;
static bool all_done;

static size_t length_of(int message) { return message % 4 ? 100 : LONGEST; }

static void take_turn(const lane_t *lane) {
    if (lane->turn) pthread_mutex_lock(lane->turn);
}

static void yield_turn(const lane_t *lane) {
    if (lane->turn) pthread_mutex_unlock(lane->turn);
    sched_yield();
}

static void *run_lane(void *arg) {
    const lane_t *lane = arg;
    take_turn(lane);
    for (int i = 0; i < MESSAGES; i++) {
        ucs_status_ptr_t receiving =
            ucp_tag_recv_nbx(lane->worker, lane->in.data + i * LONGEST, LONGEST, lane->tag, ALL_BITS, &plain);
        ucs_status_ptr_t sending = ucp_tag_send_nbx(lane->ep, lane->out.data + i, length_of(i), lane->tag, &plain);
        while (is_pending(receiving) || is_pending(sending))
            if (!ucp_worker_progress(lane->worker)) yield_turn(lane), take_turn(lane);
        DONE(receiving);
        DONE(sending);
    }
    /* The peer's threads may need this worker until they are done too. */
    __atomic_fetch_sub(&busy_lanes, 1, __ATOMIC_SEQ_CST);
    while (!__atomic_load_n(&all_done, __ATOMIC_SEQ_CST))
        ucp_worker_progress(lane->worker), yield_turn(lane), take_turn(lane);
    yield_turn(lane);
    return NULL;
}

static void run_lanes(lane_t *lanes) {
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++) {
        lanes[t].tag = t;
        lanes[t].out = filled(from, LONGEST + MESSAGES, mine(t));
        lanes[t].in = blank(to, MESSAGES * LONGEST);
    }
    last_step = HERE;
    busy_lanes = THREADS, all_done = false;
    for (int t = 0; t < THREADS; t++) CHECK(pthread_create(&threads[t], NULL, run_lane, &lanes[t]) == 0);
    while (__atomic_load_n(&busy_lanes, __ATOMIC_SEQ_CST)) usleep(200);
    idle_barrier();
    __atomic_store_n(&all_done, true, __ATOMIC_SEQ_CST);
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    for (int t = 0; t < THREADS; t++) {
        for (int i = 0; i < MESSAGES; i++) EXPECT(slice(lanes[t].in, i * LONGEST, length_of(i)), theirs(t) + i);
        DROP(lanes[t].out), DROP(lanes[t].in);
    }
}

/* Leaves `worker` and `ep` as the new ones. */
static lane_t open_lane(ucs_thread_mode_t mode) {
    worker = new_worker(context, mode);
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_query(worker, &attr));
    CHECK(attr.thread_mode >= mode);
    ep = connect_peer(NULL);
    return (lane_t){.worker = worker, .ep = ep};
}

static void close_lane(lane_t lane) {
    worker = lane.worker;
    close_with_peer(lane.ep);
    ucp_worker_destroy(worker);
    worker = NULL, ep = NULL;
}

static void start_context(void) {
    if (context) return;
    if (options.gpu) gpu_start();
    context = new_context(NULL);
}

static void share_one_worker(ucs_thread_mode_t mode, pthread_mutex_t *turn) {
    start_context();
    lane_t lanes[THREADS] = {open_lane(mode)};
    lanes[0].turn = turn;
    for (int t = 1; t < THREADS; t++) lanes[t] = lanes[0];
    run_lanes(lanes);
    close_lane(lanes[0]);
}

CASE(thread_multi, UCX | BARE | KINDS) { share_one_worker(UCS_THREAD_MODE_MULTI, NULL); }

CASE(thread_serialized, UCX | BARE | KINDS | ONCE) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    share_one_worker(UCS_THREAD_MODE_SERIALIZED, &turn);
}

/* The workers share a context. Each passes from the thread that made it to the one that uses it. */
CASE(thread_per_worker, UCX | BARE | KINDS | ONCE) {
    lane_t lanes[THREADS];
    start_context();
    for (int t = 0; t < THREADS; t++) lanes[t] = open_lane(UCS_THREAD_MODE_SERIALIZED);
    run_lanes(lanes);
    for (int t = 0; t < THREADS; t++) close_lane(lanes[t]);
}
