/* Jacobi iteration for Laplace's equation on a square grid, whose rows are divided among the MPI ranks. After each sweep,
 * a rank trades its first and last rows with its neighbours. Each grid is solved in three ways, which must agree to the bit:
 *
 *   mpi          CUDA-aware MPI: sweep, synchronise, exchange
 *   mpi_overlap  the same, with the inner rows swept while the outer ones travel
 *   channels     Ferrywire's channels, with a hundred sweeps and exchanges in one CUDA graph
 *
 * Usage: jacobi [ITERATIONS [SIZE...]]. It prints the size, the way, the median time of an iteration in microseconds, the
 * last change and a checksum. jacobi.sh builds it, and compares Ferrywire with UCX. */
#include <algorithm>
#include <cuda_runtime.h>
#include <ferrywire.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <vector>

/* On UCX these are null, and only the MPI ways run. */
#pragma weak ferrywire_channel_open
#pragma weak ferrywire_channel_start
#pragma weak ferrywire_channel_status
#pragma weak ferrywire_channel_close

constexpr int BATCH = 100; /* the iterations between two checks for convergence; an even number */
constexpr float TOLERANCE = 1e-7f;

static int rank, ranks, above, below;

static void stop(const char *what, const char *cause) {
    fprintf(stderr, "rank %d: %s: %s\n", rank, what, cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(cudaError_t error, const char *call) {
    if (error != cudaSuccess) stop(call, cudaGetErrorString(error));
}

static void check(ucs_status_t status, const char *call) {
    if (status != UCS_OK) stop(call, ucs_status_string(status));
}

#define OK(call) check(call, #call)

/* ---- the solver */

/* Rough everywhere, so that every halo matters from the first sweep. The outermost cells keep these values. */
static __global__ void initialise(float *grid, int width, int first_row) {
    unsigned x = blockIdx.y * blockDim.x + threadIdx.x, y = first_row + blockIdx.x;
    if (x < width) grid[(size_t)blockIdx.x * width + x] = ((x * 73 + y * 151) ^ x * y) % 1024 / 1024.0f;
}

/* Sweeps `rows` rows that are `stride` apart. With `change`, it also raises that to the largest change of a cell. */
static __global__ void sweep(float *__restrict__ next, const float *__restrict__ last, int width, int first, int rows,
                             int stride, float *change) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    float changed = 0;
    if (x > 0 && x < width - 1 && row < rows) {
        size_t at = (size_t)(first + row * stride) * width + x;
        float value = 0.25f * (last[at - 1] + last[at + 1] + last[at - width] + last[at + width]);
        next[at] = value;
        if (change) changed = fabsf(value - last[at]);
    }
    /* Floats that are not negative are ordered as their bits are. */
    if (change && changed > __ldcg(change)) atomicMax((int *)change, __float_as_int(changed));
}

/* A rank's part: rows 1 to `rows` are its own, and rows 0 and `rows + 1` are halos. Iteration i writes grid[i % 2]. */
struct Slab {
    int width, rows, first_row;
    float *grid[2], *change;
    cudaStream_t stream;

    explicit Slab(int size) : width(size) {
        first_row = (long)(size - 2) * rank / ranks;
        rows = (long)(size - 2) * (rank + 1) / ranks - first_row;
        OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        for (float *&each : grid) OK(cudaMalloc(&each, (rows + 2) * row_bytes()));
        OK(cudaMalloc(&change, sizeof *change));
    }

    ~Slab() {
        for (float *each : {grid[0], grid[1], change}) OK(cudaFree(each));
        OK(cudaStreamDestroy(stream));
    }

    size_t row_bytes() const { return width * sizeof(float); }
    float *row(int iteration, int y) const { return grid[iteration % 2] + (size_t)y * width; }

    void reset() const {
        for (float *each : grid) initialise<<<dim3(rows + 2, (width + 255) / 256), 256, 0, stream>>>(each, width, first_row);
        OK(cudaStreamSynchronize(stream));
    }

    void queue_sweep(int iteration, int first, int count, int stride = 1) const {
        if (count < 1) return;
        sweep<<<dim3((width + 63) / 64, (count + 3) / 4), dim3(64, 4), 0, stream>>>(
            row(iteration, 0), row(iteration + 1, 0), width, first, count, stride, iteration == BATCH - 1 ? change : nullptr);
        OK(cudaGetLastError());
    }
};

/* Runs batches until the grid has converged or the iterations are spent. It answers with this rank's rows. */
template <typename Batch> static std::vector<uint32_t> solve(const char *way, const Slab &slab, int iterations, Batch batch) {
    std::vector<double> times;
    float change = 1;
    slab.reset();
    MPI_Barrier(MPI_COMM_WORLD);
    for (int done = 0; done < iterations && change > TOLERANCE; done += BATCH) {
        double began = MPI_Wtime();
        OK(cudaMemsetAsync(slab.change, 0, sizeof change, slab.stream));
        batch();
        OK(cudaMemcpyAsync(&change, slab.change, sizeof change, cudaMemcpyDeviceToHost, slab.stream));
        OK(cudaStreamSynchronize(slab.stream));
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
        times.push_back((MPI_Wtime() - began) / BATCH);
    }
    std::sort(times.begin(), times.end());

    std::vector<uint32_t> bits((size_t)slab.rows * slab.width);
    OK(cudaMemcpy(bits.data(), slab.row(BATCH - 1, 1), slab.rows * slab.row_bytes(), cudaMemcpyDeviceToHost));
    /* The checksum does not depend on the number of ranks. */
    unsigned long long sum = 0, cell = (size_t)slab.first_row * slab.width;
    for (uint32_t word : bits) sum += word * (2 * cell++ + 1);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%6d %-12s %9.2f %.3e %016llx\n", slab.width, way, times[times.size() / 2] * 1e6, change, sum);
    return bits;
}

/* ---- the exchange on MPI */

enum { UPWARD, DOWNWARD };

/* The receives are posted while the GPU still works. The sends must wait for it. */
template <typename Wait> static void exchange_on_mpi(const Slab &slab, int i, Wait wait_for_outer_rows) {
    MPI_Request requests[4];
    MPI_Irecv(slab.row(i, 0), slab.width, MPI_FLOAT, above, DOWNWARD, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(slab.row(i, slab.rows + 1), slab.width, MPI_FLOAT, below, UPWARD, MPI_COMM_WORLD, &requests[1]);
    wait_for_outer_rows();
    MPI_Isend(slab.row(i, 1), slab.width, MPI_FLOAT, above, UPWARD, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(slab.row(i, slab.rows), slab.width, MPI_FLOAT, below, DOWNWARD, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static std::vector<uint32_t> solve_on_mpi(const Slab &slab, int iterations) {
    return solve("mpi", slab, iterations, [&] {
        for (int i = 0; i < BATCH; i++) {
            slab.queue_sweep(i, 1, slab.rows);
            exchange_on_mpi(slab, i, [&] { OK(cudaStreamSynchronize(slab.stream)); });
        }
    });
}

static std::vector<uint32_t> solve_on_mpi_with_overlap(const Slab &slab, int iterations) {
    cudaEvent_t outer_rows;
    OK(cudaEventCreateWithFlags(&outer_rows, cudaEventDisableTiming));
    std::vector<uint32_t> result = solve("mpi_overlap", slab, iterations, [&] {
        for (int i = 0; i < BATCH; i++) {
            slab.queue_sweep(i, 1, 2, slab.rows - 1);
            OK(cudaEventRecord(outer_rows, slab.stream));
            slab.queue_sweep(i, 2, slab.rows - 2);
            exchange_on_mpi(slab, i, [&] { OK(cudaEventSynchronize(outer_rows)); });
        }
    });
    OK(cudaEventDestroy(outer_rows));
    return result;
}

/* ---- the exchange on channels */

static const ucp_request_param_t plain = {};

/* A UCP context and worker of the program's own. MPI may use the same library, with others. */
struct Neighbours {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h up, down; /* null at the edge of the grid */

    Neighbours() {
        ucp_params_t params = {};
        params.field_mask = UCP_PARAM_FIELD_FEATURES;
        params.features = UCP_FEATURE_TAG;
        OK(ucp_init(&params, nullptr, &context));
        const ucp_worker_params_t defaults = {};
        OK(ucp_worker_create(context, &defaults, &worker));
        up = connect(above, below);
        down = connect(below, above);
    }

    ~Neighbours() {
        MPI_Barrier(MPI_COMM_WORLD);
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
    }

    /* Connects to one neighbour, and gives the other the address to connect to. */
    ucp_ep_h connect(int to, int from) const {
        ucp_worker_attr_t local = {};
        local.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
        OK(ucp_worker_query(worker, &local));
        std::vector<char> address(1 << 16);
        MPI_Sendrecv(local.address, local.address_length, MPI_BYTE, from, 0, address.data(), address.size(), MPI_BYTE, to, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        ucp_worker_release_address(worker, local.address);
        ucp_ep_params_t params = {};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = (const ucp_address_t *)address.data();
        ucp_ep_h ep = nullptr;
        if (to != MPI_PROC_NULL) OK(ucp_ep_create(worker, &params, &ep));
        return ep;
    }

    ucs_status_t finish(ucs_status_ptr_t request) const {
        if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
        ucs_status_t status;
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
        ucp_request_free(request);
        return status;
    }
};

static std::vector<uint32_t> solve_on_channels(const Slab &slab, int iterations) {
    /* A channel is tied to its buffer, so each of the two grids has its own. */
    Neighbours neighbours;
    std::vector<ferrywire_channel_h> channels[2];
    std::vector<ucs_status_ptr_t> openings;
    for (int i = 0; i < 2; i++) {
        auto open = [&](ucp_ep_h ep, unsigned direction, int heading, int y) {
            if (!ep) return;
            ferrywire_channel_params_t params = {direction, (ucp_tag_t)(2 * i + heading), slab.row(i, y), slab.row_bytes(), 10};
            channels[i].emplace_back();
            openings.push_back(ferrywire_channel_open(ep, &params, &channels[i].back(), &plain));
        };
        open(neighbours.up, FERRYWIRE_CHANNEL_SEND, UPWARD, 1);
        open(neighbours.up, FERRYWIRE_CHANNEL_RECV, DOWNWARD, 0);
        open(neighbours.down, FERRYWIRE_CHANNEL_SEND, DOWNWARD, slab.rows);
        open(neighbours.down, FERRYWIRE_CHANNEL_RECV, UPWARD, slab.rows + 1);
    }
    for (ucs_status_ptr_t opening : openings) OK(neighbours.finish(opening));

    cudaGraph_t captured;
    cudaGraphExec_t graph;
    OK(cudaStreamBeginCapture(slab.stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < BATCH; i++) {
        slab.queue_sweep(i, 1, slab.rows);
        if (ranks > 1) OK(ferrywire_channel_start({slab.stream, 0}, channels[i % 2].data(), channels[i % 2].size()));
    }
    OK(cudaStreamEndCapture(slab.stream, &captured));
    OK(cudaGraphInstantiateWithFlags(&graph, captured, 0));

    std::vector<uint32_t> result = solve("channels", slab, iterations, [&] {
        OK(cudaGraphLaunch(graph, slab.stream));
        /* A failure lets the stream go on, so ask before trusting what it has computed. */
        OK(cudaStreamSynchronize(slab.stream));
        for (auto &of_grid : channels)
            for (ferrywire_channel_h channel : of_grid) OK(ferrywire_channel_status(channel));
    });

    OK(cudaGraphExecDestroy(graph));
    OK(cudaGraphDestroy(captured));
    for (auto &of_grid : channels)
        for (ferrywire_channel_h channel : of_grid) neighbours.finish(ferrywire_channel_close(channel, &plain));
    return result;
}

/* The ranks of one machine take its GPUs in turn. */
static void choose_gpu() {
    MPI_Comm machine;
    int local_rank, gpus;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_free(&machine);
    OK(cudaGetDeviceCount(&gpus));
    OK(cudaSetDevice(local_rank % gpus));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    choose_gpu();

    int iterations = argc > 1 ? atoi(argv[1]) : 1000;
    if (iterations < 1) stop(argv[1], "the iterations must be a positive number");
    std::vector<const char *> sizes = {"128", "512", "2048", "8192"};
    if (argc > 2) sizes.assign(argv + 2, argv + argc);
    for (const char *size : sizes) {
        if (atoi(size) < ranks + 2) stop(size, "a size must be a number, with a row for each rank and two for the boundary");
        Slab slab(atoi(size));
        std::vector<uint32_t> expected = solve_on_mpi(slab, iterations);
        if (solve_on_mpi_with_overlap(slab, iterations) != expected) stop(size, "the result differs with overlap");
        if (ferrywire_channel_open && solve_on_channels(slab, iterations) != expected)
            stop(size, "the result differs on channels");
        fflush(stdout);
    }
    MPI_Finalize();
}
