// Each rank reaches MPI_Finalize with a large message that the other never receives.
#include <mpi.h>

int main(int argc, char **argv) {
    static char sent[1 << 20];
    int rank;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Isend(sent, sizeof sent, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
