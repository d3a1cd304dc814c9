/* footprint NAME: the shared memory a rank after 64 local ranks have all sent to each other.
 *
 * `mapped` counts each shared object once, whether or not its pages exist. `resident` counts the
 * pages that exist. The ranks yield when idle, as they outnumber the cores. */
#include "bench.h"
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { RANKS = 64, ADDRESS_ROOM = 8192, MOST_OBJECTS = 1 << 15 };

static struct {
    atomic_int arrivals, turn;
    char addresses[RANKS][ADDRESS_ROOM];
    size_t resident, object_count;
    struct object {
        size_t device, inode, size;
    } objects[MOST_OBJECTS];
} *board;

static void relax(void) {
    if (!ucp_worker_progress(worker)) sched_yield();
}

static void meet(void) {
    int goal = (board->arrivals++ / RANKS + 1) * RANKS;
    while (board->arrivals < goal) relax();
}

static void all_to_all(ucp_ep_h *endpoints, size_t size, int repeats) {
    buffer_t out = aligned(HOST, size), in = aligned(HOST, RANKS * size);
    fill(out, rank);
    while (repeats--) {
        ucs_status_ptr_t requests[2 * RANKS] = {0};
        memset(in.data, 0, in.size);
        for (int other = 0; other < RANKS; other++) {
            if (other == rank) continue;
            requests[other] = tag_receive(in.data + other * size, size, other);
            requests[RANKS + other] = ucp_tag_send_nbx(endpoints[other], out.data, size, rank, &plain);
        }
        for (int i = 0; i < 2 * RANKS; i++) {
            while (in_progress(requests[i])) relax();
            await(requests[i]);
        }
        for (int other = 0; other < RANKS; other++)
            if (other != rank) EXPECT(slice(in, other * size, size), other);
    }
    release(out);
    release(in);
}

static void note_object(struct object seen) {
    struct object *known = board->objects, *end = known + board->object_count;
    while (known < end && (known->device != seen.device || known->inode != seen.inode)) known++;
    if (known == end) CHECK(++board->object_count < MOST_OBJECTS);
    if (seen.size > known->size) *known = seen;
}

static void count_mappings(void) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    CHECK(maps);
    bool shared = false;
    for (char line[4352], access[5]; fgets(line, sizeof line, maps);) {
        size_t start, end, offset, major, minor, inode, kib;
        if (sscanf(line, "%zx-%zx %4s %zx %zx:%zx %zu", &start, &end, access, &offset, &major, &minor, &inode) == 7) {
            shared = access[3] == 's' && start != (size_t)board;
            if (shared) note_object((struct object){major << 32 | minor, inode, offset + end - start});
        } else if (shared && sscanf(line, "Pss: %zu", &kib) == 1) {
            board->resident += kib * KIB;
        }
    }
    fclose(maps);
}

static void run_rank(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pin(rank);
    open_context(0, false);
    worker = open_worker();
    ucp_worker_attr_t local = address_of(worker);
    CHECK(local.address_length <= ADDRESS_ROOM);
    memcpy(board->addresses[rank], local.address, local.address_length);
    meet();
    ucp_ep_h endpoints[RANKS];
    for (int other = 0; other < RANKS; other++)
        if (other != rank) endpoints[other] = open_endpoint(worker, board->addresses[other]);
    /* Many small messages, to reach far into each ring, and then the larger protocols. */
    all_to_all(endpoints, 4 * KIB, 32);
    all_to_all(endpoints, 64 * KIB, 2);
    all_to_all(endpoints, 256 * KIB, 1);
    meet();
    while (board->turn != rank) usleep(1000);
    count_mappings();
    board->turn++;
    while (board->turn != RANKS) usleep(1000);
    _exit(EXIT_SUCCESS);
}

static void per_rank(const char *name, const char *what, size_t bytes) {
    char *full;
    CHECK(asprintf(&full, "%s_%s", name, what) > 0);
    figure(full, RANKS, (double)bytes / RANKS / MIB, "MiB");
}

int main(int argc, char **argv) {
    if (argc != 2) FAIL("usage: footprint NAME");
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (rank = 0; rank < RANKS; rank++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child) run_rank();
    }
    for (int status; wait(&status) > 0;)
        if (status) FAIL("a rank ended with wait status %#x", status);
    size_t mapped = 0;
    for (size_t i = 0; i < board->object_count; i++) mapped += board->objects[i].size;
    per_rank(argv[1], "mapped", mapped);
    per_rank(argv[1], "resident", board->resident);
}
