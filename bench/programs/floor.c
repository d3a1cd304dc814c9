/* floor NAME TEST SIZE: what the rows' cores can do with no library at all. */
#include "bench.h"
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>

enum { LINE = 64, LINE_GAP = 32, PLACES = 4, RING = 512 << 10 };

static const budget_t budget = {.batch_seconds = 0.005, .batches = MOST_BATCHES, .most_seconds = 0.5};

static _Atomic long *lines;
static int stream;
static buffer_t out, in;
static int in_flight;
static char *rings;
static pid_t other;
static char *other_out, *other_in;

/* Tells the other rank that this one has got here, or waits for that. */
static void tell(bool telling) {
    static long told, heard;
    if (telling) atomic_store_explicit(&lines[LINE_GAP * rank], ++told, memory_order_release);
    else for (heard++; atomic_load_explicit(&lines[LINE_GAP * !rank], memory_order_acquire) < heard;) continue;
}

static void cache_line(void) { tell(!rank), tell(rank); }

/* One record through the ring that `writer` fills, with 16 bytes of header and no flow control. */
static void cross_ring(int writer, char *to) {
    static struct { size_t at; long count; } places[2];
    size_t size = out.size <= 16 ? 32 : (out.size + 16 + LINE - 1) / LINE * LINE;
    if (places[writer].at + size > RING) places[writer].at = 0;
    char *record = rings + writer * RING + places[writer].at;
    long count = ++places[writer].count;
    places[writer].at += size;
    if (writer == rank) {
        memcpy(record + 16, out.data, out.size);
        atomic_store_explicit((_Atomic long *)record, count, memory_order_release);
    } else {
        while (atomic_load_explicit((_Atomic long *)record, memory_order_acquire) != count) continue;
        memcpy(to, record + 16, out.size);
    }
}

static void ring_lat(void) { cross_ring(0, in.data), cross_ring(1, in.data); }

static void ring_window(void) {
    for (int i = 0; i < in_flight; i++) cross_ring(0, in.data + i * out.size);
    tell(rank);
}

static void attach(bool writing, size_t from, size_t to, size_t size) {
    struct iovec own = {writing ? out.data + from : in.data + to, size};
    struct iovec theirs = {writing ? other_in + to : other_out + from, size};
    EQUAL((writing ? process_vm_writev : process_vm_readv)(other, &own, 1, &theirs, 1, 0), size);
}

/* An offer, its acceptance, half of the copy by each rank, and the sender's notice. */
static void attach_lat(void) {
    for (int sender = 0; sender < 2; sender++) {
        bool sending = sender == rank;
        size_t half = out.size / 2;
        tell(sending), tell(!sending);
        attach(sending, sending * half, sending * half, half);
        tell(sending);
    }
}

/* Each rank copies half of the window's messages. */
static void attach_bw(void) {
    for (int i = 0; i < in_flight / 2; i++) attach(!rank, 0, (i + !rank * in_flight / 2) * out.size, out.size);
    tell(!rank), tell(rank);
}

static void tcp_bw(void) {
    for (int i = 0; i < in_flight; i++)
        for (size_t done = 0; done < out.size;) {
            ssize_t moved = rank ? recv(stream, in.data + i * out.size + done, out.size - done, MSG_DONTWAIT)
                                 : send(stream, out.data + done, out.size - done, MSG_DONTWAIT);
            done += moved > 0 ? moved : 0;
        }
    if (rank) EQUAL(send(stream, out.data, 1, 0), 1);
    else while (recv(stream, in.data, 1, MSG_DONTWAIT) < 0) continue;
}

static void tcp_lat(void) {
    for (int half = 0; half < 2; half++) {
        if (half == rank) EQUAL(send(stream, out.data, out.size, 0), out.size);
        else while (recv(stream, in.data, out.size, MSG_DONTWAIT) < 0) continue;
    }
}

static void copy(void) {
    for (int i = 0; !rank && i < in_flight; i++) memcpy(in.data + i * out.size, out.data, out.size);
}

static void connect_loopback(void) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof at;
    int on = 1;
    stream = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(stream, IPPROTO_TCP, TCP_CONGESTION, "reno", 4); /* the cheapest, where it is allowed */
    if (!rank) CHECK(!bind(stream, (void *)&at, length) && !listen(stream, 1) && !getsockname(stream, (void *)&at, &length));
    void *listening = swap(&at, sizeof at);
    CHECK(rank ? !connect(stream, listening, length) : (stream = accept(stream, NULL, NULL)) >= 0);
    CHECK(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
}

static void *shared(size_t size) {
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*step)(void);
        const char *unit;
    } tests[] = {{"cache_line", cache_line, "us"},     {"ring_lat", ring_lat, "us"},     {"ring_rate", ring_window, "Mmsg/s"},
                 {"ring_bw", ring_window, "GB/s"},     {"attach_lat", attach_lat, "us"}, {"attach_bw", attach_bw, "GB/s"},
                 {"memcpy", copy, "GB/s"},             {"tcp_lat", tcp_lat, "us"},       {"tcp_bw", tcp_bw, "GB/s"}},
      *test = tests;
    if (argc != 4) FAIL("usage: floor NAME TEST SIZE");
    while (strcmp(test->name, argv[2]))
        if (++test == tests + COUNT(tests)) FAIL("there is no floor %s", argv[2]);
    size_t size = strtoull(argv[3], NULL, 0);
    in_flight = size > 64 * KIB ? PLACES : WINDOW_MESSAGES;
    lines = shared(4096), rings = shared(2 * RING);
    start_pair(false);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    fill(out = aligned(HOST, size), 1);
    fill(in = aligned(HOST, in_flight * size), 2);
    other = swap_number(getpid());
    other_out = (char *)swap_number((uintptr_t)out.data), other_in = (char *)swap_number((uintptr_t)in.data);
    if (!strncmp(test->name, "tcp", 3)) connect_loopback();
    double seconds = seconds_per_step(test->step, budget);
    if (test->step != cache_line && rank == (test->step != copy)) EXPECT(slice(in, 0, size), 1);
    double messages = in_flight / seconds;
    pair_figure(argv[1], 0, *test->unit == 'u' ? seconds / 2 * 1e6 : *test->unit == 'M' ? messages / 1e6 : messages * size / 1e9, test->unit);
    end_pair();
}
