/* Sets up a pair of ranks and times a step. Also gives the harness what it expects of a program. */
#include "bench.h"
#include <signal.h>
#include <stdarg.h>

options_t options;
const case_t *running;
const char *volatile last_step = "the start";

ucp_context_h context;
ucp_worker_h worker;
ucp_ep_h ep;
const ucp_request_param_t plain;

void fail_at(const char *where, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("FAIL rank %d at %s: ", rank, basename(where));
    vprintf(format, arguments);
    puts("");
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void skip(const char *reason) {
    printf("SKIP %s\n", reason);
    fflush(stdout);
    _exit(77);
}

/* Barriers call this between system calls. The target of a put spends the whole run in one. */
void progress(void) {
    for (int i = 0; worker && i < 64; i++) ucp_worker_progress(worker);
}

kind_t kind_named(const char *name) {
    static const char prefix[] = "shareable_";
    gpu_sharing = strncmp(name, prefix, strlen(prefix)) ? UNSHARED : BY_DESCRIPTOR;
    if (gpu_sharing) name += strlen(prefix);
    for (kind_t kind = 0; kind < KIND_COUNT; kind++)
        if (!strcmp(name, kind_names[kind])) return kind;
    FAIL("there is no memory kind %s", name);
}

buffer_t aligned(kind_t kind, size_t size) {
    char *data = kind == HOST ? page_aligned(size) : gpu_alloc(kind, size);
    CHECK(data);
    return (buffer_t){.kind = kind, .data = data, .size = size};
}

void release(buffer_t buffer) {
    if (buffer.kind == HOST) free(buffer.data);
    else gpu_free(buffer.kind, buffer.data, buffer.size);
}

/* Rank 0 would otherwise poll until the run's deadline. It ends as a shell reports rank 1's end. */
static void on_child_end(int signal_number, siginfo_t *child, void *unused) {
    if (child->si_status) _exit(child->si_code == CLD_EXITED ? child->si_status : 128 + child->si_status);
}

void start_pair(bool with_gpu) {
    struct sigaction action = {.sa_sigaction = on_child_end, .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};
    CHECK(!sigaction(SIGCHLD, &action, NULL));
    fork_ranks();
    pin(-rank);
    if (with_gpu) gpu_start();
}

void open_context(uint64_t features, bool threads) {
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = UCP_FEATURE_TAG | features,
                           .mt_workers_shared = threads};
    OK(ucp_init(&params, NULL, &context));
}

ucp_worker_h open_worker(void) {
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_worker_h made;
    OK(ucp_worker_create(context, &params, &made));
    return made;
}

ucp_worker_attr_t address_of(ucp_worker_h local) {
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(local, &attributes));
    return attributes;
}

ucp_ep_h open_endpoint(ucp_worker_h local, const void *address) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h made;
    OK(ucp_ep_create(local, &params, &made));
    return made;
}

void connect_pair(uint64_t features) {
    open_context(features, false);
    worker = open_worker();
    ucp_worker_attr_t local = address_of(worker);
    ep = open_endpoint(worker, swap(local.address, local.address_length));
}

/* Teardown is not measured, and on a GPU it is slow. */
void end_pair(void) {
    barrier();
    if (!rank) outlive_peer();
    _exit(EXIT_SUCCESS);
}

double timed(void (*step)(void), long steps) {
    barrier();
    double start = now();
    for (long i = 0; i < steps; i++) step();
    uint64_t here = (now() - start) * 1e9, there = swap_number(here);
    return (here > there ? here : there) * 1e-9;
}

void pair_figure(const char *name, size_t x, double value, const char *unit) {
    barrier(); /* the other rank has checked its bytes too */
    if (!rank) figure(name, x, value, unit);
}

/* The harness asks for this after a fork. The driver gives every run its own time limit. */
void extend_deadline(void) {}
