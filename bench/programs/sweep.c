/* sweep NAME KIND VARIANT SMALLEST LARGEST: latency and bandwidth at each size, on one connection.
 *
 * What a variant adds, such as allocating, rewriting or computing, is inside the timed step. */
#include "bench.h"
#include "kernel.h"

enum { SHIFT = 256, SHIFTS = 7, STALE = 12345, BUSY_NANOSECONDS = 500000 };

static enum { REUSED, FRESH, REWRITTEN, BOTH_WAYS, KERNEL, BUSY_SENDER, BUSY_RECEIVER, VARIANTS } variant;
static const char *const variant_names[] = {"reused", "fresh",       "rewritten",    "both_ways",
                                            "kernel", "busy_sender", "busy_receiver"};

static size_t size;
static int in_flight;
static buffer_t pattern, outgoing, incoming;

/* One for each message in flight. Fresh buffers live until the slot's next use, so the last can be checked. */
static struct slot {
    buffer_t out, in;
    unsigned sends, receives;
    ucs_status_ptr_t sending, receiving;
} slots[WINDOW_MESSAGES];

static bool source_changes(void) { return variant == FRESH || variant == REWRITTEN; }

/* Where in the pattern a slot's nth message starts. */
static size_t position(unsigned nth) { return source_changes() ? nth % SHIFTS * SHIFT : 0; }

static void renew(buffer_t *buffer) {
    if (buffer->data) release(*buffer);
    *buffer = aligned(pattern.kind, size);
}

static void post_send(struct slot *slot) {
    if (variant == FRESH) renew(&slot->out);
    if (source_changes()) store(slot->out, pattern.data + position(++slot->sends));
    if (variant == KERNEL) run_kernel(0);
    slot->sending = tag_send(slot->out.data, size, PAYLOAD);
}

static void post_receive(struct slot *slot) {
    if (variant == FRESH) renew(&slot->in);
    slot->receives++;
    slot->receiving = tag_receive(slot->in.data, size, PAYLOAD);
}

/* An application reads what it has received. */
static void await_receive(struct slot *slot) {
    await(slot->receiving);
    for (size_t at = 0; variant == REWRITTEN && pattern.kind == HOST && at < size; at += 64) ((volatile char *)slot->in.data)[at];
}

static void round_trip(void) {
    for (int half = 0; half < 2; half++) {
        if (half == rank) post_send(slots), await(slots->sending);
        else post_receive(slots), await_receive(slots);
    }
}

static void exchange_window(void) {
    for (int i = 0; i < in_flight; i++) post_receive(&slots[i]);
    for (int i = 0; i < in_flight; i++) post_send(&slots[i]);
    for (int i = 0; i < in_flight; i++) await(slots[i].sending), await(slots[i].receiving);
}

static void stream_window(void) {
    for (int i = 0; i < in_flight; i++) rank ? post_receive(&slots[i]) : post_send(&slots[i]);
    if (variant == (rank ? BUSY_RECEIVER : BUSY_SENDER)) run_kernel(BUSY_NANOSECONDS);
    for (int i = 0; i < in_flight; i++) {
        rank ? await_receive(&slots[i]) : await(slots[i].sending);
        if (rank && variant == KERNEL) run_kernel(0);
    }
    acknowledge();
}

static double seconds_checked(void (*step)(void), int window) {
    in_flight = window;
    for (int i = 0; i < in_flight; i++) {
        slots[i] = (struct slot){0};
        if (variant == FRESH) continue;
        slots[i].out = variant == REWRITTEN ? slice(outgoing, i * size, size) : slice(pattern, 0, size);
        slots[i].in = slice(incoming, i * size, size);
        store(slots[i].in, pattern.data + STALE);
    }
    double seconds = seconds_per_step(step, point_budget);
    for (int i = 0; i < in_flight; i++) {
        if (slots[i].receives) EXPECT(slots[i].in, position(slots[i].receives));
        if (variant == FRESH && slots[i].in.data) release(slots[i].in);
        if (variant == FRESH && slots[i].out.data) release(slots[i].out);
    }
    if (variant >= KERNEL) check_kernels();
    return seconds;
}

static void measure(const char *latency, const char *bandwidth) {
    /* An allocation or a kernel for each message makes a full window take too long. */
    int window = window_for(size, variant == FRESH || variant == KERNEL ? 4 : WINDOW_MESSAGES);
    if (variant == BUSY_SENDER || variant == BUSY_RECEIVER) {
        pair_figure(latency, size, seconds_checked(stream_window, 1) * 1e6, "us");
    } else if (variant == BOTH_WAYS) {
        pair_figure(latency, size, seconds_checked(exchange_window, 1) * 1e6, "us");
        double seconds = seconds_checked(exchange_window, window);
        pair_figure(bandwidth, size, 2 * in_flight * size / seconds / 1e9, "GB/s");
    } else {
        pair_figure(latency, size, seconds_checked(round_trip, 1) / 2 * 1e6, "us");
        double seconds = seconds_checked(stream_window, window);
        pair_figure(bandwidth, size, in_flight * size / seconds / 1e9, "GB/s");
    }
}

int main(int argc, char **argv) {
    if (argc != 6) FAIL("usage: sweep NAME KIND VARIANT SMALLEST LARGEST");
    kind_t kind = kind_named(argv[2]);
    while (strcmp(argv[3], variant_names[variant]))
        if (++variant == VARIANTS) FAIL("there is no variant %s", argv[3]);
    size_t smallest = strtoull(argv[4], NULL, 0), largest = strtoull(argv[5], NULL, 0);
    char *latency, *bandwidth;
    CHECK(asprintf(&latency, "%s_lat", argv[1]) > 0 && asprintf(&bandwidth, "%s_bw", argv[1]) > 0);

    start_pair(kind != HOST);
    if (variant >= KERNEL) load_kernel();
    connect_pair(0);
    size_t room = largest > WINDOW_BYTES ? largest : WINDOW_BYTES;
    fill(pattern = aligned(kind, largest + STALE), 0);
    outgoing = aligned(kind, room);
    incoming = aligned(kind, room);
    for (size = 1; size <= largest; size = next_size(size))
        if (size >= smallest) measure(latency, bandwidth);
    end_pair();
}
