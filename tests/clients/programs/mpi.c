/* Point-to-point, datatypes, collectives and windows on any number of ranks, with every value checked. */
#include "trips.h"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), MPI_Abort(WORLD, 1)))
#define WORLD MPI_COMM_WORLD

enum { MOST = 1 << 20 };

static int rank, ranks, left, right;
static int out[MOST], in[MOST];

static int value(int owner, int count, int index) { return owner * 1000003 + count + index * 7; }

static void fill(int count) {
    for (int i = 0; i < count; i++) out[i] = value(rank, count, i), in[i] = -1;
}

static void ring(int count) {
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    int received;
    fill(count);
    MPI_Issend(out, count, MPI_INT, right, 5, WORLD, &send);
    MPI_Mprobe(MPI_ANY_SOURCE, 5, WORLD, &message, &status);
    MPI_Mrecv(in, MOST, MPI_INT, &message, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Get_count(&status, MPI_INT, &received);
    CHECK(status.MPI_SOURCE == left && received == count);
    for (int i = 0; i < count; i++) CHECK(in[i] == value(left, count, i));
}

static void strided(int count) {
    MPI_Datatype every_other;
    MPI_Type_vector(count / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    fill(count);
    MPI_Sendrecv(out, 1, every_other, right, 6, in, 1, every_other, left, 6, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK(in[i] == (i % 2 ? -1 : value(left, count, i)));
    MPI_Type_free(&every_other);
}

static void all_to_all(int each) {
    int count = each * ranks;
    fill(count);
    MPI_Alltoall(out, each, MPI_INT, in, each, MPI_INT, WORLD);
    for (int i = 0; i < count; i++) CHECK(in[i] == value(i / each, count, rank * each + i % each));
}

static void window(int count) {
    MPI_Win win;
    int one = 1, before;
    fill(count);
    in[count] = 0;
    MPI_Win_create(in, (count + 1) * sizeof *in, sizeof *in, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, win);
    MPI_Fetch_and_op(&one, &before, MPI_INT, 0, count, MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < count; i++) CHECK(in[i] == value(left, count, i));
    CHECK(before < ranks && in[count] == (rank == 0 ? ranks : 0));
    MPI_Win_free(&win);
}

/* Between two ranks. Odd trips are long enough for a rendezvous. */
static void echo(int number) {
    int count = number % 2 ? MOST / 8 : 1;
    fill(count);
    if (rank == 0) MPI_Send(out, count, MPI_INT, 1, number, WORLD);
    MPI_Recv(in, count, MPI_INT, 1 - rank, number, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(in, count, MPI_INT, 0, number, WORLD);
    for (int i = 0; i < count; i++) CHECK(in[i] == value(0, count, i));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    ring(0);
    for (int count = 1; count <= MOST; count *= 16) ring(count);
    strided(8), strided(MOST);
    all_to_all(1), all_to_all(MOST / ranks);
    window(100000);
    if (ranks == 2) time_trips("sends", rank == 0, echo);
    MPI_Finalize();
    if (rank == 0) printf("%d ranks agree\n", ranks);
}
