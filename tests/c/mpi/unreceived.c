// Each rank reaches MPI_Finalize with large messages that the other never receives, and has room for
// only some of them.
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    static char sent[1 << 20];
    int rank;
    MPI_Request request;
    setenv("TAGWIRE_UNMATCHED_BUDGET", "2m", 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 4; i++) {
        MPI_Isend(sent, sizeof sent, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
