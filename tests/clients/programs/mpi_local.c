/* Says which local rank each rank has. With an argument, it goes on to the calls that hang in an MPICH
 * that has been told to take each rank for a machine of its own. */
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD

enum { MOST_RANKS = 16 };

static int rank, ranks;

static void make_graph(void) {
    MPI_Comm graph;
    int one = 1, next = (rank + 1) % ranks, in, out, weighted;
    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
    if (in != 1 || out != 1) MPI_Abort(WORLD, 1);
    MPI_Comm_free(&graph);
}

static void receive_from_anyone(void) {
    MPI_Request sends[MOST_RANKS];
    MPI_Status statuses[MOST_RANKS];
    for (int to = 0; to < ranks; to++) MPI_Isend(&rank, 1, MPI_INT, to, 0, WORLD, &sends[to]);
    MPI_Barrier(WORLD);
    for (int i = 0, sender; i < ranks; i++) {
        MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, statuses);
        if (sender != statuses->MPI_SOURCE) MPI_Abort(WORLD, 1);
    }
    MPI_Waitall(ranks, sends, statuses);
}

int main(int argc, char **argv) {
    MPI_Comm machine;
    int local, locals[MOST_RANKS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local);
    MPI_Comm_free(&machine);
    MPI_Allgather(&local, 1, MPI_INT, locals, 1, MPI_INT, WORLD);
    if (argc > 1) make_graph(), receive_from_anyone();
    MPI_Finalize();
    for (int i = 0; rank == 0 && i < ranks; i++) printf("%d%c", locals[i], i + 1 < ranks ? ' ' : '\n');
}
