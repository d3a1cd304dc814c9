/* The floor under Open MPI: preloaded, it stands in for the few UCP calls that patterns.c needs, and does nothing but move bytes.
 *
 * Each pair of ranks has a ring, and long messages go by cross-memory attach. Nothing is checked, and nothing can fail, be
 * cancelled or sleep. A message that comes early stays in its ring and holds up those behind it, which these patterns bear. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#ifdef __x86_64__
#pragma GCC target("prfchw")
#endif

enum { LINE = 64, RING = 128 << 10, PIECE = 8 << 10, EAGER = 32 << 10, EAGER_BLOCKING = (256 << 10) - 1, MOST_RANKS = 256 };

/* A piece of a message, or the offer of a whole one. Its stamp tells it from the last lap's bytes. */
typedef struct {
    _Atomic uint64_t stamp;
    uint64_t tag;
    uint32_t whole;
    uint16_t size, is_offer;
    void *address;
} record_t;

/* A record that begins near the end runs over it. */
typedef struct {
    _Alignas(LINE) _Atomic uint64_t read;
    _Alignas(LINE) _Atomic uint64_t offers_taken;
    pid_t writer;
    _Alignas(2 * LINE) char records[RING + PIECE + LINE];
} ring_t;

typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
} datatype_t;

/* Lies before the caller's part. */
typedef struct request {
    struct request *next;
    char *data;
    size_t size, done;
    uint64_t tag, mask, offer;
    datatype_t *datatype;
    void *state, *user_data;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
    } callback;
    struct ucp_ep *to;
    bool is_blocking, is_synchronous;
    ucs_status_t status;
} request_t;

struct ucp_ep {
    ring_t *ring;
    uint64_t written, seen_read, offers;
};

struct ucp_address {
    int pid, file;
};

static ucp_params_t client;
static struct ucp_address own;
static int rank, ranks, first_polled;
static ring_t *inbox;
static uint64_t positions[MOST_RANKS];
static request_t *spare, *sends, *posted, *arriving[MOST_RANKS];

static uint64_t stamp(uint64_t position) { return ~position * 0x9E3779B97F4A7C15u; }
/* Bytes that do not fit the record's own line begin the next. */
static size_t start_of(size_t size) { return sizeof(record_t) + size <= LINE ? sizeof(record_t) : LINE; }
static size_t room_for(size_t size) { return (start_of(size) + size + LINE - 1) / LINE * LINE; }

static void append(request_t **list, request_t *request) {
    while (*list) list = &(*list)->next;
    *list = request, request->next = NULL;
}

static void describe(request_t *request, const void *data, size_t count, const ucp_request_param_t *param, bool sends) {
    ucp_datatype_t datatype = param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : ucp_dt_make_contig(1);
    *request = (request_t){.data = (char *)data, .size = count * (datatype >> UCP_DATATYPE_SHIFT), .status = UCS_INPROGRESS};
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_CALLBACK) request->callback.send = param->cb.send;
    request->user_data = param->user_data;
    if ((datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_GENERIC) return;
    datatype_t *own = request->datatype = (datatype_t *)(datatype - UCP_DATATYPE_GENERIC);
    request->state = sends ? own->ops.start_pack(own->context, data, count) : own->ops.start_unpack(own->context, (void *)data, count);
    request->size = own->ops.packed_size(request->state);
}

static request_t *new_request(const ucp_request_param_t *param) {
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST) return (request_t *)param->request - 1;
    request_t *request = spare;
    if (request) return spare = request->next, request;
    request = calloc(1, sizeof *request + client.request_size);
    client.request_init(request + 1);
    return request;
}

static void finish(request_t *request) {
    if (request->datatype) request->datatype->ops.finish(request->state);
    request->status = UCS_OK;
}

/* Writes what the ring has room for. True once the send is over. */
static bool advance(request_t *send) {
    struct ucp_ep *to = send->to;
    while (!send->offer) {
        if (to->written + 2 * room_for(PIECE) > to->seen_read + RING) to->seen_read = to->ring->read;
        if (to->written + 2 * room_for(PIECE) > to->seen_read + RING) return false;
        record_t *record = (record_t *)(to->ring->records + to->written % RING);
        bool is_offer = send->is_synchronous || (!send->datatype && send->size > (send->is_blocking ? EAGER_BLOCKING : EAGER));
        size_t left = is_offer ? 0 : send->size - send->done, size = left < PIECE ? left : PIECE;
        char *bytes = (char *)record + start_of(size);
        for (size_t at = LINE; at < room_for(size); at += LINE) __builtin_prefetch((char *)record + at, 1);
        if (send->datatype) size = send->datatype->ops.pack(send->state, send->done, bytes, size);
        else memcpy(bytes, send->data + send->done, size);
        record->tag = send->tag, record->whole = send->size, record->size = size;
        record->is_offer = is_offer, record->address = send->data;
        atomic_store_explicit(&record->stamp, stamp(to->written), memory_order_release);
        to->written += room_for(size), send->done += size;
        if (is_offer) send->offer = ++to->offers;
        else if (send->done == send->size) return true;
    }
    return to->ring->offers_taken >= send->offer;
}

/* False if no receive awaits the record. */
static bool take(int from, record_t *record) {
    request_t **link = &posted, *receive = arriving[from];
    if (!receive) {
        while (*link && (((*link)->tag ^ record->tag) & (*link)->mask)) link = &(*link)->next;
        if (!(receive = *link)) return false;
        *link = receive->next, receive->tag = record->tag, receive->size = record->whole;
    }
    char *bytes = (char *)record + start_of(record->size);
    if (record->is_offer) {
        struct iovec here = {receive->data, receive->size}, there = {record->address, receive->size};
        if (receive->size) receive->done = process_vm_readv(inbox[from].writer, &here, 1, &there, 1, 0);
        assert(receive->done == receive->size);
        inbox[from].offers_taken++;
    } else if (receive->datatype) {
        receive->datatype->ops.unpack(receive->state, receive->done, bytes, record->size);
    } else {
        memcpy(receive->data + receive->done, bytes, record->size);
    }
    uint64_t before = positions[from], after = positions[from] += room_for(record->size);
    if (before / PIECE != after / PIECE) atomic_store_explicit(&inbox[from].read, after, memory_order_release);
    arriving[from] = (receive->done += record->size) < receive->size ? receive : NULL;
    if (arriving[from]) return true;
    finish(receive);
    ucp_tag_recv_info_t info = {receive->tag, receive->size};
    if (receive->callback.recv) receive->callback.recv(receive + 1, UCS_OK, &info, receive->user_data);
    return true;
}

unsigned ucp_worker_progress(ucp_worker_h worker) {
    for (request_t **link = &sends, *send; (send = *link); link = &send->next) {
        if (!advance(send)) continue;
        *link = send->next;
        finish(send);
        if (send->callback.send) send->callback.send(send + 1, UCS_OK, send->user_data);
        return 1;
    }
    for (int n = 0, from = first_polled; n < ranks; n++, from = from + 1 < ranks ? from + 1 : 0) {
        record_t *record = (record_t *)(inbox[from].records + positions[from] % RING);
        if (atomic_load_explicit(&record->stamp, memory_order_acquire) != stamp(positions[from])) continue;
        if (take(from, record)) return first_polled = from, 1;
    }
    return 0;
}

/* These patterns start no send behind one to the same rank that is only partly written. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h to, const void *data, size_t count, ucp_tag_t tag, const ucp_request_param_t *param) {
    request_t send;
    describe(&send, data, count, param, true);
    send.to = to, send.tag = tag, send.is_blocking = param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL;
    if (advance(&send)) return finish(&send), NULL;
    request_t *request = new_request(param);
    *request = send;
    append(&sends, request);
    return request + 1;
}

/* Only for the empty messages of a barrier whose ranks are no power of two. */
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h to, const void *data, size_t count, ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t callback) {
    request_t *request = new_request(&(ucp_request_param_t){0});
    *request = (request_t){.to = to, .tag = tag, .is_synchronous = true, .callback.send = (void *)callback, .status = UCS_INPROGRESS};
    assert(!count);
    advance(request);
    append(&sends, request);
    return request + 1;
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *data, size_t count, ucp_tag_t tag, ucp_tag_t mask,
                                  const ucp_request_param_t *param) {
    request_t *receive = new_request(param);
    describe(receive, data, count, param, false);
    receive->tag = tag, receive->mask = mask;
    append(&posted, receive);
    return receive + 1;
}

ucs_status_t ucp_request_check_status(void *handle) { return ((request_t *)handle - 1)->status; }

ucs_status_t ucp_request_test(void *handle, ucp_tag_recv_info_t *info) {
    request_t *request = (request_t *)handle - 1;
    *info = (ucp_tag_recv_info_t){request->tag, request->size};
    return request->status;
}

ucs_status_t ucp_tag_recv_request_test(void *handle, ucp_tag_recv_info_t *info) __attribute__((alias("ucp_request_test")));

void ucp_request_free(void *handle) {
    request_t *request = (request_t *)handle - 1;
    request->next = spare, spare = request;
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context, ucp_datatype_t *made) {
    datatype_t *datatype = malloc(sizeof *datatype);
    *datatype = (datatype_t){*ops, context};
    *made = (uintptr_t)datatype + UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype) {
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC) free((void *)(datatype - UCP_DATATYPE_GENERIC));
}

static ring_t *map_inbox(int file) {
    ring_t *rings = mmap(NULL, ranks * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    assert(rings != MAP_FAILED);
    return rings;
}

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context) {
    rank = atoi(getenv("OMPI_COMM_WORLD_RANK")), ranks = atoi(getenv("OMPI_COMM_WORLD_SIZE"));
    client = *params, own = (struct ucp_address){getpid(), memfd_create("inbox", 0)};
    if (ranks > MOST_RANKS || ftruncate(own.file, ranks * sizeof(ring_t))) return UCS_ERR_NO_MEMORY;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    *context = (ucp_context_h)(inbox = map_inbox(own.file));
    return UCS_OK;
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attributes) {
    attributes->request_size = sizeof(request_t), attributes->memory_types = 1 << UCS_MEMORY_TYPE_HOST;
    return UCS_OK;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params, ucp_worker_h *worker) {
    *worker = (ucp_worker_h)context;
    return UCS_OK;
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attributes) {
    attributes->thread_mode = UCS_THREAD_MODE_SINGLE, attributes->address = &own, attributes->address_length = sizeof own;
    return UCS_OK;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *endpoint) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", params->address->pid, params->address->file);
    int file = open(path, O_RDWR);
    *endpoint = calloc(1, sizeof **endpoint);
    (*endpoint)->ring = map_inbox(file) + rank;
    (*endpoint)->ring->writer = own.pid;
    close(file);
    return UCS_OK;
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h endpoint) { return NULL; }
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address) {}
void ucp_worker_destroy(ucp_worker_h worker) {}
void ucp_cleanup(ucp_context_h context) {}
