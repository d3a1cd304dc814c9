/* Two ranks that exchange one number, and then deadlock or, with an argument, abort. */
#include <mpi.h>

#define WORLD MPI_COMM_WORLD

int main(int argc, char **argv) {
    static char bytes[1 << 20];
    int rank, other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Sendrecv(&rank, 1, MPI_INT, !rank, 0, &other, 1, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (argc > 1 && rank) MPI_Abort(WORLD, 3);
    if (rank) MPI_Send(bytes, sizeof bytes, MPI_CHAR, 0, 8, WORLD);
    else MPI_Recv(bytes, sizeof bytes, MPI_CHAR, 1, 7, WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
