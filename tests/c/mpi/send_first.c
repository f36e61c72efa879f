// Both ranks call MPI_Send before MPI_Recv. Programs do, as it works on UCX up to 256 KiB.
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    static char sent[250000], received[sizeof sent];
    int rank, sizes[] = {9000, 70000, sizeof sent};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 3; i++) {
        memset(sent, 1 + i, sizeof sent);
        MPI_Send(sent, sizes[i], MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
        MPI_Recv(received, sizes[i], MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (memcmp(sent, received, sizes[i])) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
