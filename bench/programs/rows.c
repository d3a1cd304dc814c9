/* rows NAME TEST KIND SIZE ...: one figure for each group of four words, as in rows.tsv.
 *
 * The rows of one run share a connection. Their buffers are never freed, so that no row meets an
 * address that the library remembers from another. */
#include "bench.h"

enum { MOST_IN_FLIGHT = 64, DEPTH = 16384, FACES = 6, SHUFFLE = 7919, SENT = 1, STALE = 2 };

static const budget_t budget = {.batch_seconds = 0.015, .batches = MOST_BATCHES, .most_seconds = 0.5};

static size_t size, stride;
static int in_flight, arrived;
static buffer_t out, in, faces;
static window_t window;
static ucs_status_ptr_t requests[DEPTH];

static void await_all(void) {
    for (int i = 0; i < in_flight; i++) await(requests[i]);
}

static void tag_lat(void) {
    if (rank) await(tag_receive(in.data, size, PAYLOAD));
    await(tag_send(out.data, size, PAYLOAD));
    if (!rank) await(tag_receive(in.data, size, PAYLOAD));
}

/* Each message in flight lands in a place of its own. */
static void tag_bw(void) {
    for (int i = 0; i < in_flight; i++)
        requests[i] = rank ? tag_receive(in.data + i * size, size, PAYLOAD) : tag_send(out.data, size, PAYLOAD);
    await_all();
    acknowledge();
}

/* Many receives posted with distinct tags; the messages come last tag first. */
static void tag_depth(void) {
    for (int i = 0; rank && i < DEPTH; i++) requests[i] = tag_receive(in.data, size, distinct_tag(i));
    acknowledge();
    for (int i = DEPTH - 1; i >= 0; i--) await(rank ? requests[i] : tag_send(out.data, size, distinct_tag(i)));
}

/* A fresh buffer for each exchange, as a ring allreduce that allocates its output has. */
static void tag_churn(void) {
    buffer_t fresh = aligned(out.kind, size);
    if (rank) await(tag_receive(fresh.data, size, PAYLOAD));
    await(tag_send(rank ? fresh.data : out.data, size, PAYLOAD));
    if (!rank) await(tag_receive(in.data, size, PAYLOAD));
    release(fresh);
}

/* A solver's step: the GPU writes the faces, the host waits for that, and six cross each way at once. */
static void tag_halo(void) {
    for (int i = 0; i < FACES; i++) requests[i] = tag_receive(in.data + i * size, size, PAYLOAD);
    store(faces, out.data);
    for (int i = 0; i < FACES; i++) requests[FACES + i] = tag_send(faces.data, size, PAYLOAD);
    for (int i = 0; i < 2 * FACES; i++) await(requests[i]);
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_size, void *data, size_t length,
                               const ucp_am_recv_param_t *param) {
    memcpy(in.data, data, length);
    arrived++;
    return UCS_OK;
}

static void handle_messages(void) {
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = PAYLOAD,
        .cb = on_message,
        .flags = UCP_AM_FLAG_WHOLE_MSG};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
}

static void await_message(void) {
    while (!arrived) ucp_worker_progress(worker);
    arrived--;
}

static void am_lat(void) {
    ucp_request_param_t eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER};
    if (rank) await_message();
    await(ucp_am_send_nbx(ep, PAYLOAD, NULL, 0, out.data, size, &eager));
    if (!rank) await_message();
}

static void put_bw(void) {
    if (rank) return;
    for (int i = 0; i < in_flight; i++)
        requests[i] = ucp_put_nbx(ep, out.data, size, window.remote + i * stride, window.key, &plain);
    await_all();
    await(ucp_ep_flush_nbx(ep, &plain));
}

static void get_bw(void) {
    if (!rank) return;
    for (int i = 0; i < in_flight; i++)
        requests[i] = ucp_get_nbx(ep, in.data + i * stride, size, window.remote, window.key, &plain);
    await_all();
    await(ucp_ep_flush_nbx(ep, &plain));
}

/* As a decoder fetches the pages of a request. */
static void get_pages(void) {
    if (!rank) return;
    for (size_t i = 0; i < DEPTH; i++) {
        char *page = in.data + i * SHUFFLE % DEPTH * stride;
        ucs_status_ptr_t request = ucp_get_nbx(ep, page, size, window.remote + i * stride, window.key, &plain);
        if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
        else await(request);
    }
    await(ucp_ep_flush_nbx(ep, &plain));
}

static void fill_pages(void) {
    buffer_t pages = aligned(HOST, in.size);
    for (int i = 0; i < DEPTH; i++) fill(slice(pages, i * stride, size), SENT);
    store(in, pages.data);
    release(pages);
}

static void expose(buffer_t local) {
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = local.data,
                                   .length = local.size};
    void *packed;
    size_t packed_size;
    OK(ucp_mem_map(context, &params, &window.memory));
    OK(ucp_rkey_pack(context, window.memory, &packed, &packed_size));
    window.remote = swap_number((uintptr_t)local.data);
    OK(ucp_ep_rkey_unpack(ep, swap(packed, packed_size), &window.key));
}

typedef struct {
    const char *name;
    void (*step)(void);
    enum { LATENCY, STEP, RATE, BANDWIDTH } measures;
    enum { SINGLE, WINDOW, SCATTERED /* very many pieces with gaps, as a KV-cache transfer has */ } shape;
    uint64_t features;
} test_t;

static const test_t *test_named(const char *name) {
    static const test_t tests[] = {
        {"tag_lat", tag_lat, LATENCY},
        {"tag_churn", tag_churn, LATENCY},
        {"tag_halo", tag_halo, STEP},
        {"am_lat", am_lat, LATENCY, SINGLE, UCP_FEATURE_AM},
        {"tag_rate", tag_bw, RATE, WINDOW},
        {"tag_depth", tag_depth, RATE},
        {"tag_bw", tag_bw, BANDWIDTH, WINDOW},
        {"put_bw", put_bw, BANDWIDTH, WINDOW, UCP_FEATURE_RMA},
        {"get_bw", get_bw, BANDWIDTH, WINDOW, UCP_FEATURE_RMA},
        {"put_scatter", put_bw, BANDWIDTH, SCATTERED, UCP_FEATURE_RMA},
        {"get_scatter", get_pages, BANDWIDTH, SCATTERED, UCP_FEATURE_RMA},
    };
    for (size_t i = 0; i < COUNT(tests); i++)
        if (!strcmp(name, tests[i].name)) return &tests[i];
    FAIL("there is no test %s", name);
}

static void measure(const char *name, const test_t *test, kind_t kind) {
    in_flight = test->shape == SCATTERED ? DEPTH : test->shape == SINGLE ? 1 : size > 64 * KIB ? 4 : MOST_IN_FLIGHT;
    if (test->step == tag_halo) in_flight = FACES, faces = aligned(kind, size);
    stride = test->shape == SCATTERED ? 2 * size : size;
    fill(out = aligned(kind, size), SENT);
    fill(in = aligned(kind, stride * in_flight), STALE);
    if (test->step == get_pages && !rank) fill_pages();
    if (test->step == put_bw || test->step == get_pages) expose(in);
    if (test->step == get_bw) expose(out);
    if (test->step == am_lat) handle_messages();

    double seconds = seconds_per_step(test->step, budget);
    if (rank == (test->step != tag_churn)) {
        buffer_t copy = aligned(HOST, in.size); /* one copy, where there are thousands of pieces */
        load(copy.data, in);
        for (int i = 0; i < in_flight; i++) EXPECT(slice(copy, i * stride, size), SENT);
        release(copy);
    }
    double messages = test->step == tag_depth ? DEPTH : in_flight;
    if (test->measures == LATENCY) pair_figure(name, 0, seconds / 2 * 1e6, "us");
    else if (test->measures == STEP) pair_figure(name, 0, seconds * 1e6, "us");
    else if (test->measures == RATE) pair_figure(name, 0, messages / seconds / 1e6, "Mmsg/s");
    else pair_figure(name, 0, messages * size / seconds / 1e9, "GB/s");
}

int main(int argc, char **argv) {
    bool with_gpu = argc > 1 && !strcmp(argv[1], "--gpu");
    char **rows = argv + 1 + with_gpu;
    if (!*rows || (argc - 1 - with_gpu) % 4) FAIL("usage: rows [--gpu] NAME TEST KIND SIZE ...");
    uint64_t features = 0;
    for (char **row = rows; *row; row += 4) features |= test_named(row[1])->features;
    start_pair(with_gpu);
    connect_pair(features);
    for (char **row = rows; *row; row += 4) {
        size = strtoull(row[3], NULL, 0);
        measure(row[0], test_named(row[1]), kind_named(row[2]));
    }
    end_pair();
}
