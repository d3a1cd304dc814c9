/* channels replay|kill: channels in CUDA graphs, between two processes. Every byte changes from round to round, and a
 * kernel checks each one. No progress call is made while a stream has work.
 *
 * replay: a million launches of a graph, or fewer where the host carries the channels.
 * kill:   rank 1 gets SIGKILL in mid-replay. Rank 0's stream must drain within a second, and its GPU must still work. */
#include "pair.h"
#include <ferrywire.h>
#include <sys/mman.h>
#include <thread>

enum { MOST_FACES = 4, GUARD = 256, GUARD_BYTE = 0xee, THREADS = 256, MOST_BLOCKS = 64 };

/* The buffers of one direction. */
struct Faces {
    unsigned count;
    unsigned char *data[MOST_FACES];
    int size[MOST_FACES];
};

/* On the GPU. Each kernel reads the count that the other writes, so that no block sees it change. */
struct Tally {
    unsigned filled, checked, first_wrong_round;
    unsigned long long wrong_bytes;
};

static __device__ unsigned char pattern(unsigned sender, unsigned face, unsigned round, unsigned at) {
    unsigned mixed = (at + 0x9e3779b9u * (round / 128 * 2 * MOST_FACES + 2 * face + sender + 1)) * 0x85ebca6bu;
    return ((mixed ^ mixed >> 15) * 0xc2b2ae35u >> 24) + round;
}

static __global__ void fill(Faces out, unsigned sender, Tally *tally) {
    unsigned round = tally->checked, face = blockIdx.y;
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    if (!first && !face) tally->filled = round + 1;
    for (int at = first; face < out.count && at < out.size[face]; at += gridDim.x * blockDim.x)
        out.data[face][at] = pattern(sender, face, round, at);
}

static __global__ void check(Faces in, unsigned sender, Tally *tally) {
    unsigned round = tally->filled - 1, face = blockIdx.y, wrong = 0;
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    if (!first && !face) tally->checked = round + 1;
    /* Now and then one rank falls behind, so that the other runs into flow control. */
    if (round % 256 == 128 * sender) __nanosleep(100000);
    for (int at = first - GUARD; face < in.count && at < in.size[face] + GUARD; at += gridDim.x * blockDim.x)
        wrong += in.data[face][at] != (at < 0 || at >= in.size[face] ? GUARD_BYTE : pattern(sender, face, round, at));
    if (wrong) atomicAdd(&tally->wrong_bytes, (unsigned long long)wrong), atomicMin(&tally->first_wrong_round, round);
}

/* Rounds of fill, exchange and check, captured in a graph. */
class Loop {
  public:
    Loop(std::vector<int> sizes, bool both_ways, unsigned rounds_in_graph) {
        const Tally fresh = {0, 0, ~0u, 0};
        OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        OK(cudaMemcpy(tally = (Tally *)allocate(sizeof fresh), &fresh, sizeof fresh, cudaMemcpyHostToDevice));
        Faces out = make_faces(both_ways || !rank ? sizes : std::vector<int>());
        Faces in = make_faces(both_ways || rank ? sizes : std::vector<int>());
        OK(cudaDeviceSynchronize());
        std::vector<ucs_status_ptr_t> openings;
        open(FERRYWIRE_CHANNEL_SEND, out, openings);
        open(FERRYWIRE_CHANNEL_RECV, in, openings);
        for (ucs_status_ptr_t opening : openings) OK(finish(opening));
        for (ferrywire_channel_h channel : channels) {
            path = ferrywire_channel_path(channel);
            CHECK(path);
            if (getenv("CUDA_MPS_PIPE_DIRECTORY") && !is_direct()) FAIL("under MPS, a channel took %s", path);
        }

        cudaGraph_t captured;
        dim3 blocks(MOST_BLOCKS, sizes.size());
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        for (unsigned round = 0; round < rounds_in_graph; round++) {
            fill<<<blocks, THREADS, 0, stream>>>(out, rank, tally);
            OK(ferrywire_channel_start({stream, 0}, channels.data(), channels.size()));
            check<<<blocks, THREADS, 0, stream>>>(in, !rank, tally);
        }
        OK(cudaStreamEndCapture(stream, &captured));
        OK(cudaGraphInstantiateWithFlags(&graph, captured, 0));
        OK(cudaGraphDestroy(captured));
        barrier();
    }

    ~Loop() {
        OK(cudaGraphExecDestroy(graph));
        for (ferrywire_channel_h channel : channels) {
            ucs_status_t before = ferrywire_channel_status(channel);
            ucs_status_t closed = finish(ferrywire_channel_close(channel, &plain));
            if (before == UCS_OK && !has_failed) OK(closed);
        }
        for (void *allocation : allocations) OK(cudaFree(allocation));
        OK(cudaStreamDestroy(stream));
    }

    bool is_direct() const { return !strcmp(path, "gpu_ipc"); }

    void launch(unsigned times) {
        while (times--) OK(cudaGraphLaunch(graph, stream));
    }

    /* The first failure of any channel. */
    ucs_status_t status() {
        for (ferrywire_channel_h channel : channels)
            if (ucs_status_t found = ferrywire_channel_status(channel)) return has_failed = true, found;
        return UCS_OK;
    }

    Tally read_tally() {
        Tally copy;
        OK(cudaStreamSynchronize(stream));
        OK(cudaMemcpy(&copy, tally, sizeof copy, cudaMemcpyDeviceToHost));
        return copy;
    }

    void expect_right(unsigned rounds) {
        Tally seen = read_tally();
        OK(status());
        if (seen.wrong_bytes) FAIL("%llu bytes were wrong, the first in round %u", seen.wrong_bytes, seen.first_wrong_round);
        if (seen.checked != rounds) FAIL("%u rounds ran, not %u", seen.checked, rounds);
    }

    cudaStream_t stream;
    const char *path = nullptr;

  private:
    unsigned char *allocate(size_t size) {
        unsigned char *made;
        OK(cudaMalloc(&made, size));
        OK(cudaMemset(made, GUARD_BYTE, size));
        allocations.push_back(made);
        return made;
    }

    /* A buffer of an odd size is at an odd address too. */
    Faces make_faces(const std::vector<int> &sizes) {
        Faces faces = {};
        for (int size : sizes) {
            faces.data[faces.count] = allocate(size + 2 * GUARD + 1) + GUARD + size % 2;
            faces.size[faces.count++] = size;
        }
        return faces;
    }

    /* No timeout, so that only the peer's death can release a start. */
    void open(unsigned direction, const Faces &faces, std::vector<ucs_status_ptr_t> &openings) {
        for (unsigned face = 0; face < faces.count; face++) {
            ferrywire_channel_params_t params = {direction, face, faces.data[face], (size_t)faces.size[face], 0};
            ferrywire_channel_h channel;
            openings.push_back(ferrywire_channel_open(ep, &params, &channel, &plain));
            if (!UCS_PTR_IS_PTR(openings.back())) OK(UCS_PTR_STATUS(openings.back()));
            channels.push_back(channel);
        }
    }

    Tally *tally;
    cudaGraphExec_t graph;
    std::vector<ferrywire_channel_h> channels;
    std::vector<void *> allocations;
    bool has_failed = false;
};

static void replay(const char *name, std::vector<int> sizes, bool both_ways, unsigned if_direct, unsigned otherwise) {
    stage = name;
    Loop loop(sizes, both_ways, 1);
    unsigned replays = loop.is_direct() ? if_direct : otherwise;
    double began = now();
    loop.launch(replays);
    loop.expect_right(replays);
    double seconds = now() - began;
    OK(cudaDeviceSynchronize()); /* an idle channel leaves nothing running */
    barrier();
    if (!rank) printf("%s: %u replays by %s, every byte right, in %.2f s\n", name, replays, loop.path, seconds);
}

static void lose_peer(volatile double *died) {
    enum { ROUNDS_IN_GRAPH = 16, BURST = 8 };
    stage = "the replays before the kill";
    Loop loop({256, 65536}, true, ROUNDS_IN_GRAPH);
    loop.launch(BURST);
    loop.expect_right(BURST * ROUNDS_IN_GRAPH);
    cudaEvent_t bursts[2];
    for (cudaEvent_t &event : bursts) OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    barrier();

    stage = "the wait for the stream after the kill";
    alarm(8);
    if (rank) std::thread([=] { usleep(100000), *died = now(), kill(getpid(), SIGKILL); }).detach();
    /* One burst is always queued behind the one that runs. */
    for (unsigned burst = 0; loop.status() == UCS_OK; burst++) {
        loop.launch(BURST);
        OK(cudaEventRecord(bursts[burst % 2], loop.stream));
        if (burst) OK(cudaEventSynchronize(bursts[(burst - 1) % 2]));
    }
    if (!*died) FAIL("before the kill, a channel gave \"%s\"", ucs_status_string(loop.status()));
    OK(cudaStreamSynchronize(loop.stream));
    double seconds = now() - *died;
    Tally seen = loop.read_tally();
    printf("by %s: the stream drained %.0f ms after the kill, with \"%s\"; %u of its %u rounds had their bytes\n", loop.path,
           seconds * 1e3, ucs_status_string(loop.status()), seen.first_wrong_round, seen.checked);
    CHECK(UCS_STATUS_IS_ERR(loop.status()));
    CHECK(seen.first_wrong_round > BURST * ROUNDS_IN_GRAPH);
    CHECK(seconds < 1);

    stage = "the use of the GPU after the kill";
    loop.launch(1); /* a failed channel holds nothing up */
    Tally *tally;
    OK(cudaMalloc(&tally, sizeof *tally));
    OK(cudaMemset(tally, 0, sizeof *tally));
    fill<<<1, 1>>>(Faces{}, rank, tally);
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(&seen, tally, sizeof seen, cudaMemcpyDeviceToHost));
    CHECK(seen.filled == 1);
    OK(cudaFree(tally));
    puts("a kernel, cudaMalloc, cudaFree and cudaDeviceSynchronize still work");
    stage = "the closing of the failed channels";
}

int main(int argc, char **argv) {
    bool killing = argc == 2 && !strcmp(argv[1], "kill");
    if (!killing && (argc != 2 || strcmp(argv[1], "replay"))) return fputs("usage: channels replay|kill\n", stderr), 2;
    void *died = mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(died != MAP_FAILED);
    start_pair(UCP_FEATURE_TAG, 12);
    if (killing) {
        lose_peer((double *)died);
        end_pair(SIGKILL);
    } else {
        replay("one way, 1 B and 64 KiB", {1, 65536}, false, 20000, 500);
        replay("both ways, 4 MiB", {4 << 20, (1 << 20) + 3}, true, 1000, 100);
        alarm(35);
        replay("both ways, 256 B and 4,099 B", {256, 4099}, true, 1000000, 1000);
        end_pair();
    }
}
