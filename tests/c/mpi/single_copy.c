// Two ranks swap a large message. Each also says whether Yama keeps it out of its parent's memory.
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char sent[1 << 20], received[sizeof sent];
    char parent[64];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    memset(sent, 7, sizeof sent);
    MPI_Sendrecv(sent, sizeof sent, MPI_CHAR, 1 - rank, 0, received, sizeof received, MPI_CHAR,
                 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (memcmp(sent, received, sizeof sent)) MPI_Abort(MPI_COMM_WORLD, 1);
    snprintf(parent, sizeof parent, "/proc/%d/mem", (int)getppid());
    if (open(parent, O_RDONLY) < 0) puts("restricted");
    return MPI_Finalize();
}
