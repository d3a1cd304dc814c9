/* ucp_device_*. No kernel runs here, so copies stand in for its stores, at the addresses that it would find in the lists.
 * The lists are read through UCX's own types, which holds Ferrywire's layouts to them. */
#include "harness/harness.h"

#if __has_include(<ucp/api/device/ucp_device_types.h>)
#include <ucp/api/device/ucp_device_types.h>
#include <ucp/api/device/ucp_host.h>

typedef ucp_device_mem_list_elem_t element_t;

enum { SIZE = 70001, SKIP = 4099 };

static element_t local_element(ucp_mem_h memory, void *address) {
    return (element_t){UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR, memory, address};
}

static element_t remote_element(window_t window, size_t at) {
    uint64_t fields = UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP | UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
                      UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR;
    return (element_t){fields, .remote_addr = window.remote + at, .rkey = window.key, .ep = ep};
}

static ucp_device_mem_list_params_t list_of(const element_t *elements, size_t count) {
    uint64_t fields = UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                      UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER;
    return (ucp_device_mem_list_params_t){fields, sizeof *elements, count, worker, elements};
}

static ucs_status_t create_remote(const element_t *elements, size_t count, ucp_device_remote_mem_list_h *list) {
    ucp_device_mem_list_params_t params = list_of(elements, count);
    ucs_status_t status;
    WAIT_UNTIL((status = ucp_device_remote_mem_list_create(&params, list)) != UCS_ERR_NOT_CONNECTED);
    return status;
}

static ucs_status_t try_remote(element_t element) {
    ucp_device_remote_mem_list_h list = NULL;
    ucs_status_t status = create_remote(&element, 1, &list);
    EQUAL(list != NULL, status == UCS_OK);
    ucp_device_mem_list_release(list);
    return status;
}

/* The value that lies at an address on the GPU. */
#define ON_GPU(pointer)                                                                  \
    ({                                                                                   \
        __typeof__(*(pointer)) value_;                                                   \
        load(&value_, (buffer_t){DEVICE, (char *)(pointer), .size = sizeof *(pointer)}); \
        value_;                                                                          \
    })

/* An element is followed by one entry for each lane. */
#define ELEMENT(list, index)                                                                                     \
    ({                                                                                                           \
        EQUAL(ON_GPU(list).version, UCP_DEVICE_MEM_LIST_VERSION_V1);                                             \
        CHECK((index) < ON_GPU(list).length);                                                                    \
        size_t stride_ = sizeof *(list)->mem_elements + ON_GPU(list).num_lanes * sizeof *(list)->mem_elements->tl; \
        (__typeof__(&*(list)->mem_elements))((char *)(list)->mem_elements + (index) * stride_);                  \
    })

/* Where a kernel's stores go, or NULL where its call would answer UCS_ERR_UNSUPPORTED. */
static char *destination(ucp_device_remote_mem_list_h list, unsigned index) {
    uct_device_remote_mem_elem_t *element = ELEMENT(list, index);
    EQUAL(ON_GPU(list).num_lanes, 1);
    uct_device_remote_tl_elem_t lane = ON_GPU(element->tl);
    uint8_t transport = ON_GPU(lane.ep).uct_tl_id;
    if (transport >= UCT_DEVICE_TL_LAST) return NULL;
    EQUAL(transport, UCT_DEVICE_TL_CUDA_IPC);
    return (char *)ON_GPU(element).addr + lane.uct.cuda_ipc_md_mem_element.mapped_offset;
}

static void need_cuda(void) {
    if (rocm) skip("UCX's device code is for CUDA");
}

static void put_through_lists(kind_t kind) {
    begin_round(DEVICE, kind);
    buffer_t out = filled(DEVICE, SIZE, mine(0));
    ucp_mem_h memory = map_buffer(out);
    window_t windows[] = {open_window(blank(kind, SIZE)), open_window(blank(kind, SIZE))};
    element_t sources[] = {local_element(memory, out.data), local_element(memory, out.data + SKIP)};
    element_t targets[] = {remote_element(windows[0], 0), {0}, remote_element(windows[1], SKIP)};
    ucp_device_mem_list_params_t params = list_of(sources, COUNT(sources));
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    OK(ucp_device_local_mem_list_create(&params, &local));
    OK(create_remote(targets, COUNT(targets), &remote));
    EQUAL(ucp_device_get_mem_list_length(local), 2);
    EQUAL(ucp_device_get_mem_list_length(remote), 3);

    CHECK(!destination(remote, 1));
    gpu_copy(destination(remote, 0), ON_GPU(ELEMENT(local, 0)).addr, SIZE);
    gpu_copy(destination(remote, 2), ON_GPU(ELEMENT(local, 1)).addr, SIZE - SKIP);
    barrier();
    EXPECT(windows[0].local, theirs(0));
    EXPECT_BLANK(slice(windows[1].local, 0, SKIP));
    EXPECT(slice(windows[1].local, SKIP, SIZE - SKIP), theirs(0) + SKIP);

    ucp_device_mem_list_release(local);
    ucp_device_mem_list_release(remote);
    /* The host's own accesses shared the mapping, and still work. */
    barrier();
    OK(landed(put(out, windows[1], 0)));
    barrier();
    EXPECT(windows[1].local, theirs(0));
    for (size_t i = 0; i < COUNT(windows); i++) close_window(windows[i]);
    OK(ucp_mem_unmap(context, memory));
    DROP(out);
}

static void put_into_each_kind(void) {
    gpu_sharing = BY_DESCRIPTOR;
    for (kind_t kind = DEVICE; kind <= VIRTUAL; kind++) put_through_lists(kind);
}

/* Joins the ranks as UCX_TLS says, with a GPU each where there are two. */
static void start(const char *transports) {
    need_cuda();
    if (transports) setenv("UCX_TLS", transports, true);
    gpu_make_current(gpu_primary_context(rank % gpu_count()));
    connect_ranks();
}

CASE(device_lists_lead_to_the_peer, GPU | PAIR | BARE | ONCE, UCP_FEATURE_DEVICE, "gpu_ipc") {
    start(NULL);
    put_into_each_kind();
}

CASE(device_lists_beside_tcp, GPU | PAIR | BARE | ONCE, UCP_FEATURE_DEVICE) {
    start("tcp,cuda_copy,cuda_ipc");
    put_into_each_kind();
}

CASE(device_lists_lead_to_this_worker, GPU | BARE | ONCE | SILENT, UCP_FEATURE_DEVICE) {
    start(NULL);
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(worker, &own));
    buffer_t buffer = blank(MANAGED, SIZE);
    element_t element = remote_element((window_t){.remote = (uintptr_t)buffer.data}, SKIP);
    void *packed;
    size_t size;
    element.ep = connect_address(worker, own.address, NULL);
    OK(ucp_rkey_pack(context, map_buffer(buffer), &packed, &size));
    OK(ucp_ep_rkey_unpack(element.ep, packed, &element.rkey));
    ucp_device_remote_mem_list_h list;
    OK(create_remote(&element, 1, &list));
    CHECK(destination(list, 0) == buffer.data + SKIP);
    ucp_device_mem_list_release(list);
}

/* A kernel cannot be told that the key, the peer or the worker has gone. */
CASE(device_list_outlives_everything, GPU | PAIR | BARE | ONCE | SILENT, UCP_FEATURE_DEVICE) {
    start(NULL);
    window_t window = open_window(filled(DEVICE, SIZE, mine(0)));
    element_t element = remote_element(window, 0);
    ucp_device_remote_mem_list_h list;
    OK(create_remote(&element, 1, &list));
    ucp_rkey_destroy(window.key);
    barrier();
    if (rank) pause();
    kill_peer();
    stop_library();
    EXPECT(((buffer_t){DEVICE, destination(list, 0), SIZE}), theirs(0));
    ucp_device_mem_list_release(list);
    EQUAL(ucp_device_get_mem_list_length(list), 0);
}

CASE(device_lists_need_gpu_ipc, GPU | PAIR | BARE | ONCE | SILENT, UCP_FEATURE_DEVICE) {
    start("tcp,cuda_copy");
    window_t window = open_window(blank(DEVICE, SIZE));
    STATUS(try_remote(remote_element(window, 0)), UCS_ERR_UNREACHABLE);
    close_window(window);
}

CASE(device_lists_refuse_what_no_kernel_reaches, GPU | PAIR | BARE | ONCE | SILENT, UCP_FEATURE_DEVICE) {
    start(NULL);
    gpu_sharing = UNSHARED;
    for (kind_t kind = HOST; kind < KIND_COUNT; kind++) {
        window_t window = open_window(blank(kind, SIZE));
        STATUS(try_remote(remote_element(window, 0)), kind == DEVICE ? UCS_OK : UCS_ERR_UNREACHABLE);
        element_t source = local_element(window.memory, window.local.data);
        ucp_device_mem_list_params_t params = list_of(&source, 1);
        ucp_device_local_mem_list_h list = NULL;
        STATUS(ucp_device_local_mem_list_create(&params, &list), kind == HOST ? UCS_ERR_UNSUPPORTED : UCS_OK);
        ucp_device_mem_list_release(list);
        source.local_addr = window.local.data + SIZE + 1;
        STATUS(ucp_device_local_mem_list_create(&params, &list), UCS_ERR_OUT_OF_RANGE);
        close_window(window);
    }

    window_t window = open_window(blank(DEVICE, SIZE));
    element_t element = remote_element(window, 0), keyless = element;
    keyless.field_mask &= ~UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY;
    STATUS(try_remote(keyless), UCS_ERR_INVALID_PARAM);
    STATUS(try_remote(remote_element(window, SIZE + 1)), UCS_ERR_OUT_OF_RANGE);
    ucp_device_remote_mem_list_h list;
    STATUS(create_remote(&element, 0, &list), UCS_ERR_INVALID_PARAM);
    STATUS(create_remote(NULL, 1, &list), UCS_ERR_INVALID_PARAM);
    STATUS(ucp_device_remote_mem_list_create(NULL, &list), UCS_ERR_INVALID_PARAM);
    void *current = gpu_current();
    gpu_make_current(NULL);
    STATUS(try_remote(element), UCS_ERR_NO_DEVICE);
    gpu_make_current(current);
    barrier();
    OK(ucp_mem_unmap(context, window.memory));
    barrier();
    STATUS(try_remote(element), UCS_ERR_INVALID_PARAM);
}

/* The application's kernel may be waiting for the very counter. */
CASE(device_counters_wait_for_no_kernel, GPU | BARE | ONCE | SILENT, UCP_FEATURE_DEVICE) {
    start(NULL);
    const ucp_device_counter_params_t none = {0};
    for (kind_t kind = HOST; kind < KIND_COUNT; kind++) {
        buffer_t buffer = blank(kind, 40);
        uint64_t words[] = {1, 0x1122334455667788, 3};
        buffer_t aligned = slice(buffer, -(uintptr_t)buffer.data % 8, sizeof words);
        store(aligned, words);
        gpu_hold();
        EQUAL(ucp_device_counter_read(worker, &none, aligned.data + 8), words[1]);
        OK(ucp_device_counter_init(worker, &none, aligned.data + 8));
        gpu_let_go();
        load(words, aligned);
        CHECK(words[0] == 1 && words[1] == 0 && words[2] == 3);
        STATUS(ucp_device_counter_init(worker, &none, aligned.data + 1), UCS_ERR_INVALID_PARAM);
        DROP(buffer);
    }
    STATUS(ucp_device_counter_init(worker, &none, NULL), UCS_ERR_INVALID_PARAM);
}
#endif
