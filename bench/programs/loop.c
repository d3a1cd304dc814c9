/* loop NAME pair|self ordered|synchronised: the time of a round of kernel, send, receive and kernel.
 *
 * Every round adds to what the round before has received, so one that ran out of turn spoils the result. */
#include "../../tests/c/harness/extensions.h"
#include "bench.h"
#include "kernel.h"

enum { ROUNDS = 16, NON_BLOCKING = 1 };

static const budget_t budget = {.batch_seconds = 0.01, .batches = 9, .most_seconds = 0.2};

static bool alone;
static void *stream;
static buffer_t state, out, in;
static uint32_t rounds;
static __typeof__(&ferrywire_tag_send_on) send_on;
static __typeof__(&ferrywire_tag_recv_on) receive_on;

static void synchronised(void) {
    for (int i = 0; i < ROUNDS; i++) {
        add_on(stream, out, state, 1);
        CU(cuStreamSynchronize, stream);
        ucs_status_ptr_t receiving = tag_receive(in.data, in.size, PAYLOAD);
        await(tag_send(out.data, out.size, PAYLOAD));
        await(receiving);
        add_on(stream, state, in, 2);
    }
}

static void ordered(void) {
    ucs_status_ptr_t requests[2 * ROUNDS];
    ferrywire_stream_t holding = {stream}, overlapping = {stream, FERRYWIRE_STREAM_OVERLAP};
    for (int i = 0; i < ROUNDS; i++) {
        add_on(stream, out, state, 1);
        requests[2 * i] = receive_on(overlapping, ep, in.data, in.size, PAYLOAD, ALL_BITS, &plain);
        requests[2 * i + 1] = send_on(holding, ep, out.data, out.size, PAYLOAD, &plain);
        add_on(stream, state, in, 2);
        ucp_worker_progress(worker);
    }
    for (size_t i = 0; i < COUNT(requests); i++) await(requests[i]);
}

static void step(void) {
    if (alone && rank) return;
    send_on ? ordered() : synchronised();
    rounds += ROUNDS;
}

static void measure(const char *name, size_t size) {
    size_t count = size / sizeof(uint32_t);
    uint32_t *values = malloc(size);
    for (size_t i = 0; i < count; i++) values[i] = 7 * i + rank;
    state = aligned(DEVICE, size), out = aligned(DEVICE, size), in = aligned(DEVICE, size);
    store(state, values);
    rounds = 0;
    double seconds = seconds_per_step(step, budget);
    CU(cuStreamSynchronize, stream);
    load(values, state);
    /* After an even number of rounds, each rank has its own values back. */
    for (size_t i = 0; i < count; i++) EQUAL(values[i], (uint32_t)(7 * i + rank + 3 * rounds));
    pair_figure(name, size, seconds / ROUNDS * 1e6, "us");
    free(values);
}

int main(int argc, char **argv) {
    if (argc != 4) FAIL("usage: loop NAME pair|self ordered|synchronised");
    alone = !strcmp(argv[2], "self");
    if (!strcmp(argv[3], "ordered"))
        send_on = extension("ferrywire_tag_send_on"), receive_on = extension("ferrywire_tag_recv_on");
    start_pair(true);
    load_kernel();
    CU(cuStreamCreate, &stream, NON_BLOCKING);
    connect_pair(0);
    if (alone) ep = open_endpoint(worker, address_of(worker).address);
    for (size_t size = 256; size <= 16 * MIB; size *= 16) measure(argv[1], size);
    end_pair();
}
