/* Kokkos views travel round a ring of MPI ranks, as a halo's packed faces do. Each is newly allocated, as in codes that
 * resize their buffers, so the pool gives the same addresses again. The driver is asked whether each view really is in the
 * device's default pool, which is where cudaMallocAsync allocates. */
#include <Kokkos_Core.hpp>
#include <cuda.h>
#include <mpi.h>
#include <stdio.h>

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), MPI_Abort(WORLD, 1)))
#define WORLD MPI_COMM_WORLD

using View = Kokkos::View<uint64_t *, Kokkos::CudaSpace>;

/* A Kokkos that does not call cudaMallocAsync itself gets views of memory that this program has allocated so. */
#ifdef KOKKOS_ENABLE_IMPL_CUDA_MALLOC_ASYNC
constexpr bool KOKKOS_ALLOCATES = true;
#else
constexpr bool KOKKOS_ALLOCATES = false;
#endif
constexpr int FEWEST_WORDS = 8192; /* it may take smaller views from cudaMalloc */

static int rank, ranks;

KOKKOS_INLINE_FUNCTION uint64_t pattern(int sender, int turn, int at) {
    return (at + 1 + ((uint64_t)turn << 32) + ((uint64_t)sender << 48)) * 0x9e3779b97f4a7c15;
}

static View pooled_view(const std::string &label, int words) {
    uint64_t *data = nullptr;
    if (!KOKKOS_ALLOCATES) CHECK(cudaMallocAsync(&data, words * sizeof *data, Kokkos::Cuda().cuda_stream()) == cudaSuccess);
    View view = data ? View(data, words) : View(label, words);
    Kokkos::deep_copy(view, 0);
    CUmemoryPool pool = nullptr, standard;
    CHECK(cuDeviceGetDefaultMemPool(&standard, Kokkos::Cuda().cuda_device()) == CUDA_SUCCESS);
    CHECK(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)view.data()) == CUDA_SUCCESS);
    CHECK(pool == standard);
    return view;
}

/* Sends the first `count` words. The rest of the receiving view must keep its zeros. */
void exchange(int count, int turn) {
    int own = rank, right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks, words = count + FEWEST_WORDS, wrong = 0;
    View out = pooled_view("out", words), in = pooled_view("in", words);
    Kokkos::parallel_for("pack", words, KOKKOS_LAMBDA(int at) { out(at) = pattern(own, turn, at); });
    Kokkos::fence();
    MPI_Request requests[2];
    MPI_Irecv(in.data(), count, MPI_UINT64_T, left, turn, WORLD, &requests[0]);
    MPI_Isend(out.data(), count, MPI_UINT64_T, right, turn, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    Kokkos::parallel_reduce(
        "check", words, KOKKOS_LAMBDA(int at, int &sum) { sum += in(at) != (at < count ? pattern(left, turn, at) : 0); }, wrong);
    if (wrong) fprintf(stderr, "rank %d, turn %d: %d words are wrong in a message of %d\n", rank, turn, wrong, count);
    CHECK(!wrong);
    if (!KOKKOS_ALLOCATES)
        for (uint64_t *data : {out.data(), in.data()}) CHECK(cudaFreeAsync(data, Kokkos::Cuda().cuda_stream()) == cudaSuccess);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    Kokkos::initialize(argc, argv);
    int turn = 0;
    for (int count = 1; count <= 1 << 22; count *= 4)
        for (int again = 0; again < 4; again++) exchange(count + again / 2, turn++);
    Kokkos::finalize();
    MPI_Finalize();
    if (rank == 0)
        printf("Kokkos %d: every byte is right from 8 B to 32 MiB, in views for which %s called cudaMallocAsync\n",
               KOKKOS_VERSION, KOKKOS_ALLOCATES ? "Kokkos" : "the program");
}
