/* footprint NAME RANKS: what a rank holds after so many local ranks have all sent to each other.
 *
 * `memory` is its share of the pages that exist, shared or private, less what it had before it started the library. The ranks
 * yield when idle, as they outnumber the cores. */
#include "bench.h"
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { MOST_RANKS = 256, ADDRESS_ROOM = 1024, LONGEST = 64 << 10 };

static int ranks;
static buffer_t out, in;

static struct {
    atomic_int arrivals, descriptors;
    atomic_long memory;
    char addresses[MOST_RANKS][ADDRESS_ROOM];
} *board;

static void relax(void) {
    if (!worker || !ucp_worker_progress(worker)) sched_yield();
}

static void meet(void) {
    int goal = (board->arrivals++ / ranks + 1) * ranks;
    while (board->arrivals < goal) relax();
}

static void all_to_all(ucp_ep_h *endpoints, size_t size, int repeats) {
    while (repeats--) {
        ucs_status_ptr_t requests[2 * MOST_RANKS] = {0};
        memset(in.data, 0, ranks * size);
        for (int step = 1; step < ranks; step++) {
            int other = (rank + step) % ranks;
            requests[other] = tag_receive(in.data + other * size, size, other);
        }
        for (int step = 1; step < ranks; step++) {
            int other = (rank + step) % ranks;
            requests[ranks + other] = ucp_tag_send_nbx(endpoints[other], out.data, size, rank, &plain);
        }
        for (int i = 0; i < 2 * ranks; i++) {
            while (in_progress(requests[i])) relax();
            await(requests[i]);
        }
        for (int other = 0; other < ranks; other++)
            if (other != rank) EXPECT(slice(in, other * size, size), other);
    }
}

/* Code and other files are left out. */
static long memory_in_use(void) {
    long total = 0, kib;
    FILE *sums = fopen("/proc/self/smaps_rollup", "r");
    CHECK(sums);
    for (char line[256]; fgets(line, sizeof line, sums);)
        if (sscanf(line, "Pss_Anon: %ld", &kib) == 1 || sscanf(line, "Pss_Shmem: %ld", &kib) == 1) total += kib * KIB;
    fclose(sums);
    return total;
}

static void run_rank(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
    pin(rank);
    out = aligned(HOST, LONGEST), in = aligned(HOST, ranks * LONGEST);
    fill(out, rank);
    memset(in.data, 0, in.size);
    meet();
    long memory = memory_in_use(), descriptors = open_descriptors();
    open_context(0, false);
    worker = open_worker();
    ucp_worker_attr_t local = address_of(worker);
    CHECK(local.address_length <= ADDRESS_ROOM);
    memcpy(board->addresses[rank], local.address, local.address_length);
    meet();
    ucp_ep_h endpoints[MOST_RANKS];
    for (int other = 0; other < ranks; other++)
        if (other != rank) endpoints[other] = open_endpoint(worker, board->addresses[other]);
    all_to_all(endpoints, 8000, 4);
    all_to_all(endpoints, LONGEST, 1);
    meet();
    board->memory += memory_in_use() - memory;
    board->descriptors += open_descriptors() - descriptors;
    meet();
    _exit(EXIT_SUCCESS);
}

static void per_rank(const char *name, const char *what, double total, const char *unit) {
    char *full;
    CHECK(asprintf(&full, "%s_%s", name, what) > 0);
    figure(full, ranks, total / ranks, unit);
}

int main(int argc, char **argv) {
    if (argc != 3 || (ranks = atoi(argv[2])) < 2 || ranks > MOST_RANKS) FAIL("usage: footprint NAME RANKS");
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (rank = 0; rank < ranks; rank++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child) run_rank();
    }
    for (int status; wait(&status) > 0;)
        if (status) FAIL("a rank ended with wait status %#x", status);
    per_rank(argv[1], "memory", (double)board->memory / MIB, "MiB");
    per_rank(argv[1], "descriptors", board->descriptors, "files");
}
