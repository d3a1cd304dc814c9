/* Kernels of two processes put and signal to each other with UCX's own inlined device code, as NIXL's do, through lists
 * that the library has made. It is built with UCX's headers. Every byte changes in every round, and is checked. */
#include "pair.h"
#include <assert.h>
#include <ucp/api/device/ucp_device_impl.h>
#include <ucp/api/device/ucp_host.h>

static_assert(UCT_CUDA_IPC_SUPPORTED, "UCX's device code for CUDA IPC is missing");

enum { SIZE = 65536 + 3, ROUNDS = 300, THREADS = 256 };
enum { DATA, GAP, COUNTERS }; /* the elements of the remote list */
constexpr long long PATIENCE_IN_CYCLES = 5000000000;

struct Counters {
    uint64_t arrived, consumed;
};

struct Faults {
    unsigned wrong_bytes, refusals, timeouts;
};

static __device__ unsigned char pattern(int sender, int round, int at) { return at * 7 + at / 251 + 3 * round + 101 * sender; }

static __device__ bool reaches(const uint64_t *counter, uint64_t value) {
    long long began = clock64();
    while (!threadIdx.x && ucp_device_counter_read(counter) < value && clock64() - began < PATIENCE_IN_CYCLES) {}
    return __syncthreads_or(!threadIdx.x && ucp_device_counter_read(counter) >= value);
}

template <ucs_device_level_t level>
static __device__ bool put(ucp_device_local_mem_list_h local, ucp_device_remote_mem_list_h remote, size_t at, size_t length,
                           unsigned channel) {
    ucp_device_request_t request;
    ucs_status_t status = ucp_device_put<level>(local, 0, at, remote, DATA, at, length, channel, UCP_DEVICE_FLAG_NODELAY, &request);
    while (status == UCS_INPROGRESS) status = ucp_device_progress_req<level>(&request);
    return status == UCS_OK;
}

/* The block, its warps and its threads take turns to make the puts, and in every fourth round they are plain stores. */
static __device__ bool put_all(ucp_device_local_mem_list_h local, ucp_device_remote_mem_list_h remote, const unsigned char *out,
                               int round) {
    if (round % 4 == 0) return put<UCS_DEVICE_LEVEL_BLOCK>(local, remote, 0, SIZE, round);
    int parts = round % 4 == 1 ? THREADS / 32 : THREADS, part = threadIdx.x / (THREADS / parts);
    size_t at = SIZE / parts * part, length = part == parts - 1 ? SIZE - at : SIZE / parts;
    if (round % 4 == 1) return put<UCS_DEVICE_LEVEL_WARP>(local, remote, at, length, round);
    if (round % 4 == 2) return put<UCS_DEVICE_LEVEL_THREAD>(local, remote, at, length, round);
    void *mapped;
    if (ucp_device_get_ptr(remote, DATA, &mapped) != UCS_OK) return false;
    memcpy((char *)mapped + at, out + at, length);
    return true;
}

/* What the block has done so far is seen before the signal is. */
static __device__ bool raise_counter(ucp_device_remote_mem_list_h remote, size_t offset) {
    __threadfence_system();
    __syncthreads();
    return ucp_device_counter_inc<UCS_DEVICE_LEVEL_BLOCK>(1, remote, COUNTERS, offset, 0, UCP_DEVICE_FLAG_NODELAY, nullptr) == UCS_OK;
}

static __global__ void exchange(ucp_device_local_mem_list_h local, ucp_device_remote_mem_list_h remote, unsigned char *out,
                                const volatile unsigned char *in, const Counters *counters, int own, Faults *faults) {
    void *nothing;
    unsigned wrong = 0, refusals = ucp_device_get_ptr(remote, GAP, &nothing) != UCS_ERR_UNSUPPORTED;
    int round = 0;
    for (; round < ROUNDS; round++) {
        for (int at = threadIdx.x; at < SIZE; at += THREADS) out[at] = pattern(own, round, at);
        if (!reaches(&counters->consumed, round)) break;
        refusals += !put_all(local, remote, out, round);
        refusals += !raise_counter(remote, offsetof(Counters, arrived));
        if (!reaches(&counters->arrived, round + 1)) break;
        for (int at = threadIdx.x; at < SIZE; at += THREADS) wrong += in[at] != pattern(!own, round, at);
        refusals += !raise_counter(remote, offsetof(Counters, consumed));
    }
    atomicAdd(&faults->wrong_bytes, wrong);
    atomicAdd(&faults->refusals, refusals);
    atomicAdd(&faults->timeouts, (unsigned)(round < ROUNDS));
}

struct Registered {
    unsigned char *data;
    ucp_mem_h memory;

    explicit Registered(size_t size) {
        OK(cudaMalloc(&data, size));
        OK(cudaMemset(data, 0xee, size));
        ucp_mem_map_params_t params = {};
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        params.address = data, params.length = size;
        OK(ucp_mem_map(context, &params, &memory));
    }

    ~Registered() {
        OK(ucp_mem_unmap(context, memory));
        OK(cudaFree(data));
    }

    /* The peer's counterpart. */
    ucp_device_mem_list_elem_t swap() const {
        ucp_device_mem_list_elem_t element = {};
        element.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP | UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
                             UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR;
        element.ep = ep;
        memcpy(&element.remote_addr, trade(&data, sizeof data).data(), sizeof data);
        void *packed;
        size_t size;
        OK(ucp_rkey_pack(context, memory, &packed, &size));
        OK(ucp_ep_rkey_unpack(ep, trade(packed, size).data(), &element.rkey));
        ucp_rkey_buffer_release(packed);
        return element;
    }
};

static ucp_device_mem_list_params_t list_of(const ucp_device_mem_list_elem_t *elements, size_t count) {
    uint64_t fields = UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                      UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER;
    return {fields, sizeof *elements, count, worker, elements};
}

static void run() {
    stage = "the making of the lists";
    Registered out(SIZE), in(SIZE), words(sizeof(Counters));
    Counters *counters = (Counters *)words.data;
    Faults *faults, seen;
    OK(cudaMalloc(&faults, sizeof seen));
    OK(cudaMemset(faults, 0, sizeof seen));
    OK(cudaDeviceSynchronize());
    const ucp_device_counter_params_t none = {};
    for (uint64_t *counter : {&counters->arrived, &counters->consumed}) OK(ucp_device_counter_init(worker, &none, counter));

    ucp_device_mem_list_elem_t source = {}, targets[] = {in.swap(), {}, words.swap()};
    source.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR;
    source.memh = out.memory, source.local_addr = out.data;
    ucp_device_mem_list_params_t of_sources = list_of(&source, 1), of_targets = list_of(targets, 3);
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    OK(ucp_device_local_mem_list_create(&of_sources, &local));
    ucs_status_t created;
    while ((created = ucp_device_remote_mem_list_create(&of_targets, &remote)) == UCS_ERR_NOT_CONNECTED)
        ucp_worker_progress(worker);
    OK(created);
    barrier();

    stage = "the kernel";
    exchange<<<1, THREADS>>>(local, remote, out.data, in.data, counters, rank, faults);
    OK(cudaGetLastError());
    while (cudaStreamQuery(nullptr) == cudaErrorNotReady) CHECK(ucp_device_counter_read(worker, &none, &counters->arrived) <= ROUNDS);
    OK(cudaMemcpy(&seen, faults, sizeof seen, cudaMemcpyDeviceToHost));
    if (seen.wrong_bytes || seen.refusals || seen.timeouts)
        FAIL("%u wrong bytes, %u wrong statuses, %u threads timed out", seen.wrong_bytes, seen.refusals, seen.timeouts);
    barrier();
    CHECK(ucp_device_counter_read(worker, &none, &counters->arrived) == ROUNDS);
    CHECK(ucp_device_counter_read(worker, &none, &counters->consumed) == ROUNDS);

    stage = "the release";
    ucp_device_mem_list_release(local);
    ucp_device_mem_list_release(remote);
    for (int index : {DATA, COUNTERS}) ucp_rkey_destroy(targets[index].rkey);
    OK(cudaFree(faults));
    barrier();
    if (!rank) printf("%d rounds of put and signal from a kernel, each way, with every byte right\n", ROUNDS);
}

int main() {
    start_pair(UCP_FEATURE_RMA | UCP_FEATURE_DEVICE, 15);
    run();
    end_pair();
}
