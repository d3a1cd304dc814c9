/* A libfabric.so.1 that passes for EFA's or Slingshot's provider, and is as awkward as fi_endpoint(3) and fi_mr(3) allow.
 * The real library's tcp provider moves the bytes.
 *
 * - Datagrams overtake each other. Some sends are refused, some fail, and some fail although they have arrived.
 * - Every buffer needs the descriptor of a registration that holds it and allows the access.
 * - As "efa", peers name memory by address. As "cxi", by offset, and a registration must be bound, enabled, and closed before
 *   its endpoint. That one also registers the simulated GPU's memory.
 * - With STRICT_FABRIC=broken every send fails, and with =silent none ever ends. With =sleepless there is no descriptor to
 *   wait on, as in older releases for EFA.
 *
 * It cannot stop an access that is under way, as those cards do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "libfabric is misused: %s\n", #condition), abort()))
#define REAL(name) ((__typeof__(name) *)dlsym(real_library(), #name))
/* Gives an object a copy of its table, and keeps the provider's own as real_NAME. */
#define HOOK(table, name) (real_##name = *(table), name = real_##name, (table) = &name)
#define TABLE(type, name) static struct type name, real_##name

TABLE(fi_ops_fabric, fabric_ops);
TABLE(fi_ops_domain, domain_ops);
TABLE(fi_ops_mr, mr_ops);
TABLE(fi_ops_cq, cq_ops);
TABLE(fi_ops, fid_ops);
TABLE(fi_ops_ep, ep_ops);
TABLE(fi_ops_msg, msg_ops);
TABLE(fi_ops_rma, rma_ops);

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)

static bool is_cxi;
static char real_provider[32];
static unsigned seed = 1;

static void *real_library(void) {
    static void *library;
    /* Its default fills 64 MiB in each process. */
    if (!library) setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", false);
    if (!library) REQUIRE(library = dlopen(REAL_LIBRARY, RTLD_NOW | RTLD_DEEPBIND));
    return library;
}

static bool one_in(unsigned odds) { return rand_r(&seed) % odds == 0; }
static bool is_set_to(const char *mode) { return !strcmp(getenv("STRICT_FABRIC") ?: "", mode); }
static void rename_to(char **name, const char *text) { free(*name), *name = strdup(text); }

/* ---- Registrations */

typedef struct region {
    struct fid_mr shown, *real;
    char *start, *pages; /* which differ for GPU memory */
    size_t len;
    uint64_t access;
    struct fid *endpoint;
    struct region *next;
} region_t;

static region_t *regions;

static int close_region(struct fid *fid) {
    LOCKED;
    region_t **place = &regions, *region = (region_t *)fid;
    while (*place != region) place = &(*place)->next;
    *place = region->next;
    fi_close(&region->real->fid), free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags) {
    REQUIRE(is_cxi);
    ((region_t *)fid)->endpoint = endpoint;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *argument) {
    region_t *region = (region_t *)fid;
    REQUIRE(command == FI_ENABLE && region->endpoint);
    region->shown.key = region->real->key;
    return 0;
}

static char *pages_of(const struct fi_mr_attr *attr) {
    if (attr->iface == FI_HMEM_SYSTEM) return attr->mr_iov->iov_base;
    REQUIRE(is_cxi && attr->iface == FI_HMEM_CUDA);
    char *(*pages)(void *, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "ferrywire_sim_pages");
    return pages(attr->mr_iov->iov_base, attr->mr_iov->iov_len);
}

static int regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **made) {
    static struct fi_ops ops = {sizeof ops, close_region, bind_region, enable_region};
    struct iovec pages = {pages_of(attr), attr->mr_iov->iov_len};
    /* The real provider knows only offsets, which are addresses if they count from 0. */
    struct iovec counted = is_cxi ? pages : (struct iovec){NULL, (size_t)pages.iov_base + pages.iov_len};
    struct fi_mr_attr plain = {&counted, 1, attr->access, .requested_key = attr->requested_key};
    struct fid_mr *real;
    int code = pages.iov_base ? real_mr_ops.regattr(domain, &plain, flags, &real) : -FI_EFAULT;
    if (code) return code;
    LOCKED;
    region_t *region = malloc(sizeof *region);
    struct fid_mr shown = {{FI_CLASS_MR, NULL, &ops}, region, is_cxi ? FI_KEY_NOTAVAIL : real->key};
    *region = (region_t){shown, real, attr->mr_iov->iov_base, pages.iov_base, pages.iov_len, attr->access, NULL, regions};
    *made = &(regions = region)->shown;
    return 0;
}

/* Checks a buffer against its descriptor, and turns both into the real provider's. */
static void translate(struct iovec *buffer, void **descriptor, uint64_t access) {
    LOCKED;
    region_t *region = regions;
    while (region && region != *descriptor) region = region->next;
    REQUIRE(region && region->access & access && region->shown.key != FI_KEY_NOTAVAIL);
    size_t offset = (char *)buffer->iov_base - region->start;
    REQUIRE(offset <= region->len && buffer->iov_len <= region->len - offset);
    buffer->iov_base = region->pages + offset, *descriptor = region->real->mem_desc;
}

/* ---- Transfers */

/* A send that is held back, or with no endpoint, one whose failure waits in `queue`. */
typedef struct send {
    struct fid_ep *endpoint;
    struct fid_cq *queue;
    struct iovec buffer;
    void *descriptor, *context;
    fi_addr_t to;
    struct send *next;
} send_t;

static send_t *sends;

static void keep(send_t send) {
    send.next = sends;
    *(sends = malloc(sizeof send)) = send;
}

static send_t take(send_t **place) {
    send_t *kept = *place, send = *kept;
    *place = send.next, free(kept);
    return send;
}

/* The newest go first. */
static void release_sends(void) {
    for (send_t **place = &sends, *at; (at = *place) && !is_set_to("silent");) {
        if (at->endpoint &&
            !real_msg_ops.send(at->endpoint, at->buffer.iov_base, at->buffer.iov_len, at->descriptor, at->to, at->context))
            take(place);
        else place = &at->next;
    }
}

static ssize_t send_later(struct fid_ep *endpoint, const void *bytes, size_t len, void *descriptor, fi_addr_t to, void *context) {
    LOCKED;
    send_t send = {endpoint, endpoint->fid.context, {(void *)bytes, len}, descriptor, context, to};
    translate(&send.buffer, &send.descriptor, FI_SEND);
    if (one_in(50)) return -FI_EAGAIN;
    if (is_set_to("broken") || one_in(1000)) send.endpoint = NULL;
    keep(send);
    if (one_in(3)) release_sends();
    return 0;
}

static ssize_t receive(struct fid_ep *endpoint, void *bytes, size_t len, void *descriptor, fi_addr_t from, void *context) {
    struct iovec buffer = {bytes, len};
    translate(&buffer, &descriptor, FI_RECV);
    return real_msg_ops.recv(endpoint, buffer.iov_base, len, descriptor, from, context);
}

static ssize_t access_peer(struct fid_ep *endpoint, struct fi_msg_rma access, uint64_t flags, uint64_t direction) {
    LOCKED;
    struct iovec buffer = *access.msg_iov;
    void *descriptor = *access.desc;
    translate(&buffer, &descriptor, direction);
    access.msg_iov = &buffer, access.desc = &descriptor;
    if (one_in(10)) return -FI_EAGAIN;
    return (direction == FI_READ ? real_rma_ops.readmsg : real_rma_ops.writemsg)(endpoint, &access, flags);
}

static ssize_t read_peer(struct fid_ep *endpoint, const struct fi_msg_rma *access, uint64_t flags) {
    return access_peer(endpoint, *access, flags, FI_READ);
}

static ssize_t write_peer(struct fid_ep *endpoint, const struct fi_msg_rma *access, uint64_t flags) {
    /* Nothing else says that a later message will find the bytes there. */
    REQUIRE(flags & FI_DELIVERY_COMPLETE);
    return access_peer(endpoint, *access, flags, FI_WRITE);
}

static send_t **failure_in(struct fid_cq *queue) {
    send_t **place = &sends;
    while (*place && ((*place)->endpoint || (*place)->queue != queue)) place = &(*place)->next;
    return *place ? place : NULL;
}

static ssize_t read_queue(struct fid_cq *queue, void *into, size_t most) {
    LOCKED;
    release_sends();
    if (failure_in(queue)) return -FI_EAVAIL;
    struct fi_cq_msg_entry *entries = into;
    ssize_t count = real_cq_ops.read(queue, into, most);
    if (count > 0 && entries[count - 1].flags & FI_SEND && one_in(100))
        keep((send_t){.queue = queue, .context = entries[--count].op_context});
    return count ?: -FI_EAGAIN;
}

static ssize_t read_error(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t flags) {
    LOCKED;
    if (!failure_in(queue)) return real_cq_ops.readerr(queue, entry, flags);
    entry->op_context = take(failure_in(queue)).context, entry->err = FI_EHOSTUNREACH;
    return 1;
}

static int trywait(struct fid_fabric *fabric, struct fid **queues, int count) {
    LOCKED;
    release_sends();
    return failure_in((struct fid_cq *)*queues) ? -FI_EAGAIN : real_fabric_ops.trywait(fabric, queues, count);
}

/* ---- Objects */

static int bind_endpoint(struct fid *endpoint, struct fid *bound, uint64_t flags) {
    if (bound->fclass == FI_CLASS_CQ) endpoint->context = bound;
    return real_fid_ops.bind(endpoint, bound, flags);
}

static int close_endpoint(struct fid *endpoint) {
    LOCKED;
    for (region_t *region = regions; region; region = region->next) REQUIRE(region->endpoint != endpoint);
    for (send_t **place = &sends; *place;) {
        if ((*place)->queue == endpoint->context) take(place);
        else place = &(*place)->next;
    }
    return real_fid_ops.close(endpoint);
}

/* The only options that are read ask whether EFA emulates reads and writes. */
static int getopt_in_hardware(fid_t endpoint, int level, int name, void *value, size_t *len) {
    REQUIRE(!is_cxi && *len == sizeof(bool));
    *(bool *)value = false;
    return 0;
}

static struct fi_info *unmasked(const struct fi_info *shown) {
    struct fi_info *info = REAL(fi_dupinfo)(shown);
    rename_to(&info->fabric_attr->prov_name, real_provider), rename_to(&info->domain_attr->name, "lo");
    info->caps &= ~FI_HMEM;
    info->domain_attr->mr_mode = 0;
    return info;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *shown, struct fid_ep **made, void *context) {
    /* The real provider makes its own connections through this too. */
    if (shown->ep_attr->type != FI_EP_RDM) return real_domain_ops.endpoint(domain, shown, made, context);
    LOCKED;
    struct fi_info *info = unmasked(shown);
    int code = real_domain_ops.endpoint(domain, info, made, context);
    REAL(fi_freeinfo)(info);
    if (code) return code;
    HOOK((*made)->fid.ops, fid_ops), fid_ops.bind = bind_endpoint, fid_ops.close = close_endpoint;
    HOOK((*made)->ops, ep_ops), ep_ops.getopt = getopt_in_hardware;
    HOOK((*made)->msg, msg_ops), msg_ops.send = send_later, msg_ops.recv = receive;
    HOOK((*made)->rma, rma_ops), rma_ops.readmsg = read_peer, rma_ops.writemsg = write_peer;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **made, void *context) {
    LOCKED;
    if (is_set_to("sleepless") && attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    int code = real_domain_ops.cq_open(domain, attr, made, context);
    if (!code) HOOK((*made)->ops, cq_ops), cq_ops.read = read_queue, cq_ops.readerr = read_error;
    return code;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *shown, struct fid_domain **made, void *context) {
    LOCKED;
    struct fi_info *info = unmasked(shown);
    int code = real_fabric_ops.domain(fabric, info, made, context);
    REAL(fi_freeinfo)(info);
    if (code) return code;
    HOOK((*made)->ops, domain_ops), domain_ops.endpoint = open_endpoint, domain_ops.cq_open = open_queue;
    HOOK((*made)->mr, mr_ops), mr_ops.regattr = regattr;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *shown, struct fid_fabric **made, void *context) {
    LOCKED;
    struct fi_fabric_attr attr = *shown;
    attr.prov_name = real_provider;
    int code = REAL(fi_fabric)(&attr, made, context);
    if (!code) HOOK((*made)->ops, fabric_ops), fabric_ops.domain = open_domain, fabric_ops.trywait = trywait;
    return code;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **found) {
    LOCKED;
    const char *provider = hints->fabric_attr->prov_name;
    is_cxi = !strcmp(provider, "cxi");
    if (!is_cxi && (strcmp(provider, "efa") || hints->caps & FI_HMEM)) return -FI_ENODATA;
    int modes = FI_MR_LOCAL | FI_MR_ALLOCATED | (is_cxi ? FI_MR_ENDPOINT : FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
    REQUIRE((hints->domain_attr->mr_mode & modes) == modes && !hints->tx_attr->msg_order && !hints->rx_attr->msg_order);
    strcpy(real_provider, REAL(fi_version)() < FI_VERSION(1, 18) ? "tcp;ofi_rxm" : "tcp");
    struct fi_info *wanted = unmasked(hints);
    int code = REAL(fi_getinfo)(version, "127.0.0.1", NULL, FI_SOURCE, wanted, found);
    REAL(fi_freeinfo)(wanted);
    if (code) return code;
    struct fi_info *info = *found;
    REAL(fi_freeinfo)(info->next), info->next = NULL;
    rename_to(&info->fabric_attr->prov_name, provider), rename_to(&info->domain_attr->name, is_cxi ? "cxi0" : "rdmap0s6-rdm");
    info->caps |= hints->caps & FI_HMEM, info->domain_attr->mr_mode = modes;
    return 0;
}

uint32_t fi_version(void) { return REAL(fi_version)(); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo)(info); }
