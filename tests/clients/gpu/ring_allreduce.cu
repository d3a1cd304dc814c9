/* A ring allreduce over MPI on device memory. It allocates and frees in its loops, as applications
 * do, so addresses come back with new memory behind them. Every sum is checked at every size. */
#include <cuda_runtime.h>
#include <mpi.h>
#include <stdio.h>
#include <vector>

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), MPI_Abort(WORLD, 1)))
#define CUDA(call) CHECK((call) == cudaSuccess)
#define WORLD MPI_COMM_WORLD

static int rank, ranks;

__global__ void add(int *sums, const int *terms, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sums[i] += terms[i];
}

static void pass_on(const int *out, int *in, int count) {
    int right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks;
    MPI_Sendrecv(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
}

/* `data` holds one chunk of `count` values for each rank. */
static void allreduce(int *data, int count) {
    auto chunk = [&](int behind) { return data + (size_t)((rank + ranks - behind) % ranks) * count; };
    for (int step = 0; step < ranks - 1; step++) {
        int *terms;
        CUDA(cudaMalloc(&terms, count * sizeof *terms));
        pass_on(chunk(step), terms, count);
        add<<<(count + 255) / 256, 256>>>(chunk(step + 1), terms, count);
        CUDA(cudaGetLastError());
        CUDA(cudaDeviceSynchronize());
        CUDA(cudaFree(terms));
    }
    for (int step = 0; step < ranks - 1; step++) pass_on(chunk(step - 1), chunk(step), count);
}

static void verify(int count, int turn) {
    std::vector<int> host((size_t)count * ranks);
    size_t bytes = host.size() * sizeof(int);
    for (int i = 0; i < count * ranks; i++) host[i] = i + turn + rank;
    int *data;
    CUDA(cudaMalloc(&data, bytes));
    /* No synchronisation follows: programs written for UCX rely on the send seeing this copy. */
    CUDA(cudaMemcpy(data, host.data(), bytes, cudaMemcpyHostToDevice));
    allreduce(data, count);
    CUDA(cudaMemcpy(host.data(), data, bytes, cudaMemcpyDeviceToHost));
    CUDA(cudaFree(data));
    for (int i = 0; i < count * ranks; i++)
        if (host[i] != (i + turn) * ranks + ranks * (ranks - 1) / 2) {
            fprintf(stderr, "rank %d, chunks of %d, turn %d: sum %d is wrong\n", rank, count, turn, i);
            MPI_Abort(WORLD, 1);
        }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (int count = 1; count <= 1 << 23; count *= 2)
        for (int turn = 0; turn < 4; turn++) verify(count + turn / 2, turn);
    MPI_Finalize();
    if (rank == 0) puts("the sums agree for chunks of 4 B to 32 MiB");
}
