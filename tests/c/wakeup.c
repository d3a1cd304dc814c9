/* Sleeping on the event descriptor. A lost wake-up shows as a missed deadline. */
#include "harness/harness.h"
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

static int event_fd(void) {
    int fd;
    OK(ucp_worker_get_efd(worker, &fd));
    return fd;
}

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) > 0;
}

static bool arm(void) {
    ucs_status_t status = ucp_worker_arm(worker);
    if (status != UCS_ERR_BUSY) OK(status);
    return status == UCS_OK;
}

/* Progresses only when `fd` says that there is work. */
static ucs_status_t sleep_through(int fd, ucs_status_ptr_t request) {
    while (is_pending(request))
        if (!ucp_worker_progress(worker) && is_pending(request) && arm()) is_readable(fd, -1);
    return finish(request);
}

/* The ranks take turns, with delays that move the message across the other's going to sleep. */
static void ping_pong_asleep(int fd, int turns, size_t size) {
    buffer_t out = filled(from, size + turns, mine(0)), in = blank(to, size);
    for (int turn = 0; turn < turns; turn++) {
        if (turn % 2 == rank) {
            if (turn % 3) usleep(turn * 37 % 300);
            OK(sleep_through(fd, isend(slice(out, turn, size), 1)));
        } else {
            OK(sleep_through(fd, irecv(in, 1)));
            EXPECT(in, theirs(0) + turn);
        }
    }
    DROP(out), DROP(in);
}

/* The descriptor sits inside the application's epoll set, as in UCXX. The connection is made asleep too. */
CASE(wakeup_messages, UCX | PAIR | KINDS, .features = UCP_FEATURE_WAKEUP) {
    int outer = epoll_create1(0);
    CHECK(epoll_ctl(outer, EPOLL_CTL_ADD, event_fd(), &(struct epoll_event){.events = EPOLLIN}) == 0);
    ping_pong_asleep(outer, 30, 8);
    ping_pong_asleep(outer, 4, 70001);
    ping_pong_asleep(outer, 2, 3 * MIB);
    close(outer);
}

/* As UCXX's blocking mode does: it arms once, and from then on progresses only when the descriptor is readable. */
CASE(wakeup_after_one_arm, PAIR | KINDS, .features = UCP_FEATURE_WAKEUP) {
    int fd = event_fd();
    while (ucp_worker_progress(worker) || !arm()) continue;
    for (unsigned turn = 0; turn < 4 * COUNT(sizes); turn++) {
        size_t size = sizes[turn / 4];
        bool sends = turn % 2 == (unsigned)rank;
        buffer_t bytes = sends ? filled(from, size, mine(turn)) : blank(to, size);
        if (sends && turn % 3) usleep(1000);
        ucs_status_ptr_t request = (sends ? isend : irecv)(bytes, 1);
        for (last_step = HERE; is_pending(request) && is_readable(fd, -1);) ucp_worker_progress(worker);
        DONE(request);
        EXPECT(bytes, sends ? mine(turn) : theirs(turn));
        DROP(bytes);
    }
    /* And it gets to sleep. */
    for (last_step = HERE; is_readable(fd, 20);) ucp_worker_progress(worker);
}

/* A sender asleep behind a full link wakes when the receiver has made room. */
CASE(wakeup_when_there_is_room, PAIR, .features = UCP_FEATURE_WAKEUP) {
    enum { MESSAGES = 3000, SIZE = 2000 };
    static ucs_status_ptr_t requests[MESSAGES];
    buffer_t bytes = rank ? blank(HOST, MESSAGES * SIZE) : filled(HOST, MESSAGES * SIZE, mine(0));
    exchange(ep, 8);
    barrier();
    if (rank) usleep(20000);
    for (int i = 0; i < MESSAGES; i++) requests[i] = (rank ? irecv : isend)(slice(bytes, i * SIZE, SIZE), 1);
    for (int i = 0; i < MESSAGES; i++) OK(sleep_through(event_fd(), requests[i]));
    if (rank) EXPECT(bytes, theirs(0));
    DROP(bytes);
}

/* A sleeping target serves the one-sided operations that need it, and a sleeping initiator sees them end. */
CASE(wakeup_one_sided, PAIR | KINDS, .features = UCP_FEATURE_WAKEUP) {
    int fd = event_fd();
    window_t window = open_window(blank(to, 70001));
    buffer_t out = filled(from, 70001, mine(0)), back = blank(from, 70001), none = host_view(NULL, 0);
    if (rank) {
        OK(sleep_through(fd, irecv(none, 1)));
        EXPECT(window.local, theirs(0));
    } else {
        OK(sleep_through(fd, put(out, window, 0)));
        OK(sleep_through(fd, ucp_ep_flush_nbx(ep, &plain)));
        OK(sleep_through(fd, get(back, window, 0)));
        EXPECT(back, mine(0));
        DONE(isend(none, 1));
    }
    close_window(window);
    DROP(out), DROP(back);
}

CASE(wakeup_blocking_wait, UCX | PAIR, .features = UCP_FEATURE_WAKEUP) {
    buffer_t out = filled(HOST, 288, mine(0)), in = blank(HOST, 288);
    ucs_status_ptr_t receiving = irecv(in, 1);
    if (rank) usleep(10000);
    ucs_status_ptr_t sending = isend(out, 1);
    while (is_pending(receiving) || is_pending(sending))
        if (!ucp_worker_progress(worker) && (is_pending(receiving) || is_pending(sending))) OK(ucp_worker_wait(worker));
    DONE(receiving);
    DONE(sending);
    EXPECT(in, theirs(0));
    DROP(out), DROP(in);
}

static void settle(int fd) {
    last_step = HERE;
    while (ucp_worker_progress(worker) || !arm() || is_readable(fd, 20)) {
    }
}

/* Once traffic has ended the descriptor falls quiet, and a message that waits keeps the worker awake. */
CASE(wakeup_quiet_when_idle, KINDS, .features = UCP_FEATURE_WAKEUP) {
    int fd = event_fd();
    buffer_t in = blank(HOST, 1);
    exchange(ep, MIB);
    barrier();
    settle(fd);
    barrier();
    ucs_status_ptr_t receiving = irecv(in, 1), sending = isend(host_view("x", 1), 1);
    idle_barrier();
    if (is_pending(receiving)) CHECK(!arm() || is_readable(fd, -1));
    DONE(receiving);
    DONE(sending);
    EQUAL(*in.data, 'x');
    DROP(in);
}

static void *signal_soon(void *raised) {
    usleep(10000);
    __atomic_store_n((bool *)raised, true, __ATOMIC_SEQ_CST);
    OK(ucp_worker_signal(worker));
    return NULL;
}

CASE(wakeup_signal, UCX | ONCE | SILENT, .features = UCP_FEATURE_WAKEUP) {
    int fd = event_fd();
    settle(fd);
    OK(ucp_worker_signal(worker));
    CHECK(is_readable(fd, -1));
    STATUS(ucp_worker_arm(worker), UCS_ERR_BUSY);
    settle(fd);

    bool raised = false;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, signal_soon, &raised) == 0);
    while (!__atomic_load_n(&raised, __ATOMIC_SEQ_CST))
        if (!ucp_worker_progress(worker)) OK(ucp_worker_wait(worker));
    pthread_join(thread, NULL);
}

CASE(wakeup_peer_death, PAIR, .features = UCP_FEATURE_WAKEUP) {
    outcome_t failure = {0};
    ucp_ep_h watched = connect_peer(&failure);
    int fd = event_fd();
    exchange(watched, 8);
    barrier();
    while (rank) pause();
    settle(fd);
    kill_peer();
    double killed = now();
    do is_readable(fd, -1), settle(fd);
    while (!failure.calls);
    expect_within(1, killed, "waking for a peer's death");
    force_close(watched);
}

/* An event loop that sleeps before it looks at its own state counts on this. */
CASE(wakeup_after_a_forced_close, UCX | PAIR, .features = UCP_FEATURE_WAKEUP) {
    outcome_t failure = {0};
    ucp_ep_h brief = connect_peer(&failure);
    int fd = event_fd();
    exchange(brief, 8);
    barrier();
    if (!rank) {
        settle(fd);
        ucp_request_param_t force = with_flags(UCP_EP_CLOSE_FLAG_FORCE);
        ucs_status_ptr_t closing = ucp_ep_close_nbx(brief, &force);
        CHECK(ucp_worker_progress(worker) || !arm() || is_readable(fd, 5000));
        finish(closing);
    }
    barrier();
    if (rank) force_close(brief);
}

/* OpenSHMEM waits for a put in this way. */
CASE(wakeup_on_memory, UCX | PAIR, .features = UCP_FEATURE_WAKEUP) {
    static volatile uint64_t flag;
    const uint64_t raised = 7;
    window_t window = open_window(host_view((void *)&flag, sizeof flag));
    if (!rank) usleep(10000);
    if (!rank) OK(landed(put(host_view(&raised, sizeof raised), window, 0)));
    while (rank && flag != raised)
        if (!ucp_worker_progress(worker) && flag != raised) ucp_worker_wait_mem(worker, (void *)&flag);
    close_window(window);
}

typedef struct {
    buffer_t out, in;
} errand_t;

static void *exchange_asleep_and_close(void *arg) {
    const errand_t *errand = arg;
    ucp_ep_h own = connect_peer(NULL);
    for (size_t size = 288; size <= errand->out.size; size *= 100) {
        ucs_status_ptr_t receiving = irecv(slice(errand->in, 0, size), 1);
        OK(sleep_through(event_fd(), ucp_tag_send_nbx(own, errand->out.data, size, 1, &plain)));
        OK(sleep_through(event_fd(), receiving));
    }
    close_with_peer(own);
    stop_library();
    CHECK(rocm || !gpu_current());
    return NULL;
}

/* A thread that has never used the GPU sends, receives, arms, closes and cleans up. */
CASE(wakeup_on_a_thread_without_a_gpu, GPU | PAIR | ONCE, .features = UCP_FEATURE_WAKEUP, .proves = "gpu_ipc") {
    errand_t errand = {filled(DEVICE, 2880000, mine(0)), blank(DEVICE, 2880000)};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, exchange_asleep_and_close, &errand) == 0);
    pthread_join(thread, NULL);
    EXPECT(errand.in, theirs(0));
    DROP(errand.out), DROP(errand.in);
}
