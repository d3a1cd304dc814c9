/* Random operations under random faults, from --seed.
 *
 * Rank 0 keeps one worker throughout. For each epoch rank 1 forks a new peer for it, and both work through one plan
 * until a fault strikes. Every request must complete exactly once, with the right bytes if it succeeds, and must
 * succeed unless the fault was fatal. */
#include "harness/harness.h"
#include <signal.h>

enum { STEPS = 50, HANDLER = 3, SOURCE_SIZE = 2 << 20 };

typedef enum { TAG, SYNC_TAG, ACTIVE, STREAM, PUT, GET, ADD, FLUSH, VERB_COUNT } verb_t;
typedef enum { KILL, PAUSE, REFUSE, FORCE_CLOSE, KILL_IN_CLOSE, FAULT_COUNT } fault_t;

typedef struct {
    verb_t verb;
    int actor;
    size_t size, at;
    buffer_t buffer;
    bool started;
    outcome_t outcome;
    ucs_status_ptr_t request;
} step_t;

static step_t steps[STEPS];
static unsigned epoch;

static unsigned below(unsigned limit) { return rand_r(&options.seed) % limit; }

/* Both sides draw the same numbers, and each keeps its own. */
static kind_t draw_kind(void) {
    kind_t kinds[2];
    for (int i = 0; i < 2; i++) kinds[i] = below(2) ? DEVICE : below(KIND_COUNT);
    return options.gpu ? kinds[rank] : HOST;
}

static uint64_t pattern_of(const step_t *step) { return step->verb == GET ? step->at : epoch * 977 + (step - steps); }

/* Returns the size of a window: bytes for gets, a counter, and a place for each put. */
static size_t make_plan(void) {
    static const size_t limits[] = {16, 300, 300, 9000, 9000, 70000, 300000, SOURCE_SIZE / 2 + 300000};
    size_t end = SOURCE_SIZE + 16;
    for (step_t *step = steps; step < steps + STEPS; step++) {
        *step = (step_t){0};
        step->verb = below(VERB_COUNT);
        step->actor = below(2);
        step->size = 1 + below(limits[below(COUNT(limits))]);
        step->at = step->verb == PUT ? end : below(SOURCE_SIZE - step->size);
        if (step->verb == PUT) end += step->size;
        kind_t kind = draw_kind();
        bool sends = step->actor == rank && step->verb != GET;
        step->buffer = sends ? filled(kind, step->size, pattern_of(step)) : blank(kind, step->size);
    }
    return end;
}

static void note_start(step_t *step, ucs_status_ptr_t request) {
    CHECK(!step->started);
    step->started = true;
    if (UCS_PTR_IS_PTR(request)) step->request = request;
    else step->outcome.calls++, step->outcome.status = UCS_PTR_STATUS(request);
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_size, void *data, size_t size,
                               const ucp_am_recv_param_t *info) {
    unsigned name[2];
    memcpy(name, header, sizeof name);
    EQUAL(name[0], epoch);
    step_t *step = &steps[name[1]];
    EQUAL(size, step->size);
    ucp_request_param_t param = noting_length(&step->outcome);
    bool fetched = info->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (!fetched) store(step->buffer, data);
    note_start(step, fetched ? ucp_am_recv_data_nbx(worker, data, step->buffer.data, size, &param) : NULL);
    return fetched ? UCS_INPROGRESS : UCS_OK;
}

static uint64_t counter_offset(uint64_t base) { return SOURCE_SIZE + -base % 8; }

static ucs_status_ptr_t act(step_t *step, window_t window) {
    static const uint64_t one = 1;
    ucp_request_param_t param = noting_send(&step->outcome);
    unsigned name[2] = {epoch, step - steps};
    char *data = step->buffer.data;
    switch (step->verb) {
    case TAG: return ucp_tag_send_nbx(ep, data, step->size, epoch * STEPS + name[1], &param);
    case SYNC_TAG: return ucp_tag_send_sync_nbx(ep, data, step->size, epoch * STEPS + name[1], &param);
    case ACTIVE: return ucp_am_send_nbx(ep, HANDLER, name, sizeof name, data, step->size, &param);
    case STREAM: return ucp_stream_send_nbx(ep, data, step->size, &param);
    case PUT: return ucp_put_nbx(ep, data, step->size, window.remote + step->at, window.key, &param);
    case GET: return ucp_get_nbx(ep, data, step->size, window.remote + step->at, window.key, &param);
    case ADD:
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE, param.datatype = ucp_dt_make_contig(8);
        return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, window.remote + counter_offset(window.remote),
                                 window.key, &param);
    default: return ucp_ep_flush_nbx(ep, &param);
    }
}

static void start(step_t *step, window_t window) {
    size_t length;
    ucp_request_param_t param = noting_length(&step->outcome);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS, param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    if (step->actor == rank) note_start(step, act(step, window));
    else if (step->verb == STREAM) note_start(step, ucp_stream_recv_nbx(ep, step->buffer.data, step->size, &length, &param));
    else if (step->verb <= SYNC_TAG)
        note_start(step, irecv_masked(step->buffer, epoch * STEPS + (step - steps), ALL_BITS, &step->outcome));
}

static void conclude(step_t *step, bool fatal) {
    /* A receive is the worker's, and no peer's death ends it before it has matched. */
    if (fatal && step->request && step->actor != rank && step->verb <= SYNC_TAG)
        ucp_request_cancel(worker, step->request);
    if (!fatal && step->verb == ACTIVE) WAIT_UNTIL(step->started);
    if (!step->started) return;
    WAIT_UNTIL(step->outcome.calls);
    if (!fatal) OK(step->outcome.status);
    char place[64];
    snprintf(place, sizeof place, "epoch %u, step %td, verb %d of rank %d", epoch, step - steps, step->verb, step->actor);
    if (step->outcome.status == UCS_OK) expect_at(place, step->buffer, &(uint64_t){pattern_of(step)});
    /* From here on the library must leave the buffer alone. */
    fill(step->buffer, 0);
}

static void check_window(window_t window) {
    uint64_t adds = 0, counter;
    for (step_t *step = steps; step < steps + STEPS; step++) {
        if (step->actor == rank) continue;
        if (step->verb == PUT) EXPECT(slice(window.local, step->at, step->size), pattern_of(step));
        adds += step->verb == ADD;
    }
    load(&counter, slice(window.local, counter_offset((uintptr_t)window.local.data), 8));
    EQUAL(counter, 0xEEEEEEEEEEEEEEEE + adds);
}

static void strike(fault_t fault, pid_t other) {
    if (!rank && fault == KILL) CHECK(!kill(other, SIGKILL));
    if (!rank && fault == PAUSE) CHECK(!kill(other, SIGSTOP));
    if (rank && fault == REFUSE) {
        refuse_cma();
        if (options.gpu && gpu_is_simulated()) gpu_refuse(epoch % 2 ? EXPORT : IMPORT, true);
    }
    if (rank && fault == FORCE_CLOSE) {
        force_close(ep);
        for (step_t *step = steps; step < steps + STEPS; step++) conclude(step, true);
        ucp_worker_destroy(worker);
        _exit(EXIT_SUCCESS);
    }
}

static void run_epoch(void) {
    fault_t fault = epoch % FAULT_COUNT;
    bool fatal = fault == KILL || fault == FORCE_CLOSE;
    int moment = below(STEPS);
    size_t size = make_plan();
    buffer_t exposed = blank(draw_kind(), size);
    fill(slice(exposed, 0, SOURCE_SIZE), 0);
    outcome_t failure = {0};
    ep = connect_peer(&failure);
    window_t window = open_window(exposed);
    pid_t other = swap_number(getpid());
    await_rank_1();
    for (int i = 0; i < STEPS; i++) {
        if (i == moment) strike(fault, other);
        start(&steps[i], window);
        for (int turns = below(4); turns; turns--) progress();
    }
    if (!rank && fault == PAUSE) progress_for(0.005), CHECK(!kill(other, SIGCONT));
    if (fatal) WAIT_UNTIL(!rank && failure.calls);
    for (step_t *step = steps; step < steps + STEPS; step++) conclude(step, fatal);
    if (!fatal) {
        OK(flush());
        barrier();
        check_window(window);
        EQUAL(failure.calls, 0);
        barrier();
    }
    if (fault == KILL_IN_CLOSE) {
        await_rank_1();
        while (rank) pause();
        ucs_status_ptr_t putting = put(slice(exposed, 0, MIB), window, 0), closing = ucp_ep_close_nbx(ep, &plain);
        CHECK(!kill(other, SIGKILL));
        finish(putting), finish(closing);
    } else if (fatal) force_close(ep);
    else close_with_peer(ep);
    ep = NULL;
    ucp_rkey_destroy(window.key);
    OK(ucp_mem_unmap(context, window.memory));
    progress();
    CHECK(failure.calls <= 1);
    for (step_t *step = steps; step < steps + STEPS; step++) {
        EQUAL(step->outcome.calls, step->started);
        if (step->started) EXPECT(step->buffer, 0);
        if (step->request) ucp_request_free(step->request);
        DROP(step->buffer);
    }
    DROP(exposed);
}

static void begin(void) {
    if (options.gpu) gpu_start();
    start_library();
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = HANDLER,
                                      .cb = on_message};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
}

CASE(fault_run, PAIR | BARE | KINDS) {
    /* It draws its own kinds of memory, so one round is enough. */
    if (epoch) return;
    if (!rank) begin();
    for (unsigned seed = options.seed; epoch < scaled(FAULT_COUNT, 10000 / STEPS); epoch++) {
        options.seed = seed * 7919 + epoch * 104729;
        extend_deadline();
        pid_t helper = rank ? fork_helper() : 0;
        if (rank && !helper) begin();
        if (!helper) run_epoch();
        if (rank && !helper) stop_library(), _exit(EXIT_SUCCESS);
        if (rank) EQUAL(await_helper(helper), epoch % FAULT_COUNT == KILL || epoch % FAULT_COUNT == KILL_IN_CLOSE ? SIGKILL : 0);
        barrier();
    }
}
