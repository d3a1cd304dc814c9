/* mpi NAME SMALLEST LARGEST: ping-pong latency and streaming bandwidth between two MPI ranks. */
#define _GNU_SOURCE
#include "measure.h"
#include <mpi.h>
#include <string.h>

static int rank, in_flight;
static size_t size;
static unsigned char *out, *in;

double timed(void (*step)(void), long steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < steps; i++) step();
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void round_trip(void) {
    if (rank) MPI_Recv(in, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(out, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    if (!rank) MPI_Recv(in, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void stream_window(void) {
    MPI_Request requests[WINDOW_MESSAGES];
    MPI_Status statuses[WINDOW_MESSAGES];
    for (int i = 0; i < in_flight; i++) {
        if (rank) MPI_Irecv(in + i * size, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
        else MPI_Isend(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(in_flight, requests, statuses);
    if (rank) MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    else MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void require(int condition, const char *otherwise) {
    if (condition) return;
    printf("FAIL rank %d: %s\n", rank, otherwise);
    fflush(stdout);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static double seconds_checked(void (*step)(void), int window) {
    in_flight = window;
    memset(in, 0, in_flight * size);
    double seconds = seconds_per_step(step, point_budget);
    if (rank || step == round_trip)
        for (int i = 0; i < in_flight; i++) require(!memcmp(in + i * size, out, size), "wrong bytes arrived");
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(argc == 4 && ranks == 2, "usage: mpiexec -n 2 mpi NAME SMALLEST LARGEST");
    pin(-rank);
    size_t smallest = strtoull(argv[2], NULL, 0), largest = strtoull(argv[3], NULL, 0);
    size_t room = (largest / WINDOW_BYTES + 1) * WINDOW_BYTES;
    char *latency, *bandwidth;
    out = page_aligned(room), in = page_aligned(room);
    require(out && in && asprintf(&latency, "%s_lat", argv[1]) > 0 && asprintf(&bandwidth, "%s_bw", argv[1]) > 0,
            "out of memory");
    /* No byte is zero, so a message that did not arrive cannot pass. */
    for (size_t at = 0; at < largest; at++) out[at] = at * 0x9E3779B97F4A7C15u >> 56 | 1;

    for (size = 1; size <= largest; size = next_size(size)) {
        if (size < smallest) continue;
        double seconds = seconds_checked(round_trip, 1);
        if (!rank) figure(latency, size, seconds / 2 * 1e6, "us");
        seconds = seconds_checked(stream_window, window_for(size, WINDOW_MESSAGES));
        if (!rank) figure(bandwidth, size, in_flight * size / seconds / 1e9, "GB/s");
    }
    MPI_Finalize();
}
