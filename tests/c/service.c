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

/* The answer to a synchronous send needs room in a link that rank 0 has filled, and rank 1 is away. */
CASE(service_makes_room_for_the_answer_to_a_send, PAIR | ONCE) {
    enum { FLOOD = 20000 };
    static ucs_status_ptr_t requests[FLOOD];
    buffer_t bytes = rank ? filled(HOST, 8, mine(0)) : blank(HOST, 8), none = host_view(NULL, 0);
    DONE(isend(none, 3));
    DONE(irecv(none, 3));
    /* Long enough for the service thread to have gone to sleep. */
    for (int i = 0; i < 600; i++) usleep(1000), progress();
    barrier();
    ucs_status_ptr_t sending = rank ? ucp_tag_send_sync_nbx(ep, bytes.data, bytes.size, 1, &plain) : NULL;
    idle_barrier();
    if (!rank) {
        for (int i = 0; i < FLOOD; i++) requests[i] = isend(none, 2);
        DONE(irecv(bytes, 1));
        EXPECT(bytes, theirs(0));
    }
    idle_barrier();
    for (int i = 0; i < FLOOD; i++) DONE(rank ? irecv(none, 2) : requests[i]);
    DONE(sending);
    DROP(bytes);
}

/* As for sends, so for puts that are gathered, and for the fence and the message behind them. */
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

/* Both ranks post and go away, and the bytes arrive all the same. */
CASE(service_overlaps_a_long_transfer, PAIR) {
    buffer_t bytes = rank ? filled(HOST, 4 * MIB, mine(0)) : blank(HOST, 4 * MIB), wanted = filled(HOST, 4 * MIB, theirs(0));
    barrier();
    ucs_status_ptr_t request = rank ? NULL : irecv(bytes, 1);
    idle_barrier();
    if (rank) request = isend(bytes, 1);
    for (last_step = HERE; !rank && memcmp(bytes.data, wanted.data, bytes.size);) usleep(1000);
    idle_barrier();
    DONE(request);
    DROP(bytes), DROP(wanted);
}

/* Rank 0 never calls the library, and keeps adding to the counter itself. */
CASE(service_serves_a_target_that_computes, PAIR) {
    enum { ADDITIONS = 200, SIZE = 70001 };
    window_t window = open_window(blank(HOST, 16 + SIZE));
    uint64_t *counter = (uint64_t *)(((uintptr_t)window.local.data + 7) & ~7ul), own = 0, old, last = 0;
    *counter = 0;
    barrier();
    if (rank) {
        buffer_t out = filled(HOST, SIZE, mine(0)), back = blank(HOST, SIZE);
        OK(landed(put(out, window, 16)));
        DONE(get(back, window, 16));
        EXPECT(back, mine(0));
        ucp_request_param_t fetching = with_datatype(ucp_dt_make_contig(8));
        fetching.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER, fetching.reply_buffer = &old;
        for (uint64_t i = 0, step = 1ul << 40; i < ADDITIONS; i++, last = old) {
            DONE(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &step, 1, (window.remote + 7) & ~7ul, window.key, &fetching));
            CHECK(old >> 40 == i && old >= last);
        }
        DROP(out), DROP(back);
    } else {
        last_step = HERE;
        do own++;
        while (__atomic_add_fetch(counter, 1, __ATOMIC_RELAXED) >> 40 < ADDITIONS);
        EQUAL(*counter, own + ((uint64_t)ADDITIONS << 40));
        EXPECT(slice(window.local, 16, SIZE), theirs(0));
    }
    idle_barrier();
    close_window(window);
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

CASE(service_can_be_turned_off, PAIR | ONCE | BARE, .proves = "cma") {
    setenv("FERRYWIRE_ASYNC_PROGRESS", " Off", true);
    connect_ranks();
    buffer_t bytes = rank ? filled(HOST, MIB, mine(0)) : blank(HOST, MIB);
    idle_barrier();
    ucs_status_ptr_t request = (rank ? isend : irecv)(bytes, 1);
    usleep(100000);
    if (!rank) EXPECT_BLANK(bytes);
    idle_barrier();
    DONE(request);
    EXPECT(bytes, rank ? mine(0) : theirs(0));
    stop_library();
    DROP(bytes);
}
