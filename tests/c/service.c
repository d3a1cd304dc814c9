/* What has been accepted moves while the application computes, and the thread that sees to it is otherwise not felt. */
#include "harness/harness.h"
#include <dirent.h>
#include <signal.h>

/* Rank 1 posts, and does not call the library again until rank 0 has everything. */
CASE(service_moves_accepted_sends, PAIR | KINDS) {
    enum { EACH = 3 };
    buffer_t bytes[COUNT(sizes) * EACH];
    ucs_status_ptr_t requests[COUNT(bytes)];
    for (size_t i = 0; i < COUNT(bytes); i++)
        bytes[i] = rank ? filled(from, sizes[i / EACH], mine(i)) : blank(to, sizes[i / EACH]);
    barrier();
    for (size_t i = 0; i < COUNT(bytes); i++) requests[i] = (rank ? isend : irecv)(bytes[i], 1);
    if (rank) idle_barrier();
    for (size_t i = 0; i < COUNT(bytes); i++) {
        DONE(requests[i]);
        if (!rank) EXPECT(bytes[i], theirs(i));
    }
    if (!rank) idle_barrier();
    for (size_t i = 0; i < COUNT(bytes); i++) DROP(bytes[i]);
}

/* The same for puts that are gathered, and for the fence and the message behind them. */
CASE(service_moves_accepted_puts, PAIR | KINDS) {
    enum { PIECES = 20, SIZE = 3000 };
    ucs_status_ptr_t requests[PIECES + 1];
    window_t window = open_window(blank(to, PIECES * SIZE));
    buffer_t out = filled(from, PIECES * SIZE, mine(0)), none = host_view(NULL, 0);
    if (rank) {
        for (int i = 0; i < PIECES; i++) requests[i] = put(slice(out, i * SIZE, SIZE), window, i * SIZE);
        OK(ucp_worker_fence(worker));
        requests[PIECES] = isend(none, 1);
    } else {
        DONE(irecv(none, 1));
        EXPECT(window.local, theirs(0));
    }
    idle_barrier();
    for (int i = 0; rank && i <= PIECES; i++) DONE(requests[i]);
    close_window(window);
    DROP(out);
}

/* Rank 0 has never progressed when the first send to it completes. */
CASE(service_answers_a_first_send, PAIR) {
    buffer_t bytes = rank ? filled(HOST, 48, mine(0)) : blank(HOST, 48);
    idle_barrier();
    if (rank) OK(landed(isend(bytes, 1)));
    idle_barrier();
    if (!rank) DONE(irecv(bytes, 1));
    EXPECT(bytes, rank ? mine(0) : theirs(0));
    DROP(bytes);
}

/* Clients that poll now and then progress until nothing happens. That must see the GPU's copies out. */
CASE(service_progress_counts_copies_in_flight, GPU | ONCE | BARE, .proves = "self") {
    if (rank) return;
    gpu_start();
    start_library();
    options.self = true, peer = rank;
    ep = connect_peer(NULL);
    EACH_SIZE(size) {
        buffer_t out = filled(POOL, size, mine(0)), in = blank(POOL, size);
        ucs_status_ptr_t receiving = irecv(in, 1), sending = isend(out, 1);
        while (ucp_worker_progress(worker)) continue;
        CHECK(!is_pending(receiving) && !is_pending(sending));
        DONE(receiving);
        DONE(sending);
        EXPECT(in, mine(0));
        DROP(out), DROP(in);
    }
    stop_library();
    options.self = false, peer = !rank;
}

/* Counts the threads that bear the service thread's name, and reads a number from the status of the last. */
static int find_service(const char *format, unsigned long long *number) {
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));) {
        char line[512];
        snprintf(line, sizeof line, "/proc/self/task/%s/status", thread->d_name);
        FILE *status = fopen(line, "r");
        if (!status) continue;
        bool is_ours = fgets(line, sizeof line, status) && !strcmp(line, "Name:\tferrywire\n");
        while (is_ours && fgets(line, sizeof line, status)) sscanf(line, format, number);
        count += is_ours;
        fclose(status);
    }
    closedir(threads);
    return count;
}

static unsigned long long wake_ups(void) {
    unsigned long long count = 0;
    EQUAL(find_service("voluntary_ctxt_switches: %llu", &count), 1);
    return count;
}

/* With a send that nobody matches, so that the worker is never done. */
static void fall_asleep(const char *transports) {
    setenv("UCX_TLS", transports, true);
    connect_ranks();
    ucp_worker_h sibling = new_worker(context, UCS_THREAD_MODE_SINGLE);
    exchange(ep, MIB);
    ucs_status_ptr_t sending = ucp_tag_send_sync_nbx(ep, "x", 1, 1, &plain);
    unsigned long long blocked = 0, before;
    WAIT_UNTIL(find_service("SigBlk: %llx", &blocked));
    for (int number = 1; number < 32; number++)
        if (number != SIGKILL && number != SIGSTOP) CHECK(blocked >> (number - 1) & 1);
    last_step = HERE;
    do before = wake_ups(), usleep(300000);
    while (wake_ups() != before);
    idle_barrier();
    char got = 0;
    DONE(irecv(host_view(&got, 1), 1));
    DONE(sending);
    EQUAL(got, 'x');
    ucp_worker_destroy(sibling);
    stop_library();
    WAIT_UNTIL(!find_service("SigBlk: %llx", &blocked));
}

CASE(service_is_one_thread_that_sleeps, PAIR | ONCE | BARE, .proves = "cma tcp") {
    fall_asleep("shm");
    fall_asleep("tcp");
}
