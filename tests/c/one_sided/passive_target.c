// Puts and flushes complete while their target only spins on MPI_Win_sync, which makes no progress.
#include <assert.h>
#include <mpi.h>

static void pass_flag(MPI_Win window, volatile long *flag, int rank) {
    *flag = 0;
    MPI_Win_lock_all(0, window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (long round = 1; round <= 20; round++) {
        if (round % 2 == rank) {
            MPI_Put(&round, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, window);
            MPI_Win_flush(!rank, window);
        } else {
            while (*flag != round) MPI_Win_sync(window);
        }
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int rank;
    long own, *allocated;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    pass_flag(window, &own, rank);
    MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &window);
    pass_flag(window, allocated, rank);
    MPI_Finalize();
}
