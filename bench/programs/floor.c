/* floor NAME cache_line|tcp_lat|memcpy SIZE: what the rows' cores can do with no library at all. */
#include "bench.h"
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { LINE_GAP = 32, PLACES = 4 };

static const budget_t budget = {.batch_seconds = 0.005, .batches = MOST_BATCHES, .most_seconds = 0.5};

static _Atomic long *lines;
static long turn;
static int stream;
static buffer_t out, in;

static void cache_line(void) {
    turn++;
    for (int half = 0; half < 2; half++) {
        _Atomic long *line = &lines[LINE_GAP * half];
        if (half == rank) atomic_store_explicit(line, turn, memory_order_release);
        else while (atomic_load_explicit(line, memory_order_acquire) != turn) continue;
    }
}

static void tcp_lat(void) {
    for (int half = 0; half < 2; half++) {
        if (half == rank) EQUAL(send(stream, out.data, out.size, 0), out.size);
        else while (recv(stream, in.data, out.size, MSG_DONTWAIT) < 0) continue;
    }
}

static void copy(void) {
    if (!rank) memcpy(in.data + turn++ % PLACES * out.size, out.data, out.size);
}

static void connect_loopback(void) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof at;
    int on = 1;
    stream = socket(AF_INET, SOCK_STREAM, 0);
    if (!rank) CHECK(!bind(stream, (void *)&at, length) && !listen(stream, 1) && !getsockname(stream, (void *)&at, &length));
    void *listening = swap(&at, sizeof at);
    CHECK(rank ? !connect(stream, listening, length) : (stream = accept(stream, NULL, NULL)) >= 0);
    CHECK(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
}

int main(int argc, char **argv) {
    if (argc != 4) FAIL("usage: floor NAME cache_line|tcp_lat|memcpy SIZE");
    size_t size = strtoull(argv[3], NULL, 0);
    lines = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(lines != MAP_FAILED);
    start_pair(false);
    fill(out = aligned(HOST, size), 1);
    fill(in = aligned(HOST, PLACES * size), 2);
    if (!strcmp(argv[2], "memcpy")) {
        pair_figure(argv[1], 0, size / seconds_per_step(copy, budget) / 1e9, "GB/s");
    } else if (!strcmp(argv[2], "tcp_lat")) {
        connect_loopback();
        pair_figure(argv[1], 0, seconds_per_step(tcp_lat, budget) / 2 * 1e6, "us");
    } else if (!strcmp(argv[2], "cache_line")) {
        pair_figure(argv[1], 0, seconds_per_step(cache_line, budget) / 2 * 1e6, "us");
    } else {
        FAIL("there is no floor %s", argv[2]);
    }
    end_pair();
}
