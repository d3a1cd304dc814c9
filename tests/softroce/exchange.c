/* Two MPI ranks exchange messages of each protocol's size, reduce, and put into a window. All bytes are checked. */
#include <mpi.h>
#include <stdio.h>

enum { MOST = 300000 };

static int out[MOST], in[MOST], rank;

static void expect(const char *what, int count, int first, int step) {
    for (int i = 0; i < count; i++) {
        if (in[i] != first + i * step) {
            printf("FAIL rank %d: %s, word %d of %d\n", rank, what, i, count);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        in[i] = -1;
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int peer = !rank;
    for (int i = 0; i < MOST; i++) out[i] = rank + 1 + 2 * i;

    for (int count = 3; count <= MOST; count *= 10) {
        MPI_Sendrecv(out, count, MPI_INT, peer, 0, in, count, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect("message", count, peer + 1, 2);
    }
    MPI_Allreduce(out, in, MOST, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect("sum", MOST, 3, 4);

    MPI_Win window;
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, MOST, MPI_INT, peer, 0, MOST, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect("put", MOST, peer + 1, 2);
    MPI_Win_free(&window);

    MPI_Finalize();
    puts("PASS");
    return 0;
}
