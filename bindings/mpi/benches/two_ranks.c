// The work of two_ranks.rs, on an MPI.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 15 };

static int rank, other, count;
static double *send, *recv;

static void ping_pong(void) {
    if (rank == 0) MPI_Send(send, count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
    MPI_Recv(recv, count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(send, count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
}

static void allreduce(void) { MPI_Allreduce(send, recv, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void alltoall(void) {
    MPI_Alltoall(send, count, MPI_DOUBLE, recv, count, MPI_DOUBLE, MPI_COMM_WORLD);
}

static int by_value(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_time(int calls, void (*call)(void)) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        MPI_Barrier(MPI_COMM_WORLD);
        const double start = MPI_Wtime();
        for (int i = 0; i < calls; i++) call();
        times[batch] = (MPI_Wtime() - start) * 1e6 / calls;
    }
    qsort(times, BATCHES, sizeof *times, by_value);
    return times[BATCHES / 2];
}

static void report(const char *name, double time, int checked, double expected) {
    if (rank == 0) printf("%s %zu %.3f\n", name, count * sizeof *send, time);
    if (recv[checked] != expected) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void measure(int bytes, int calls) {
    count = bytes / sizeof *send;
    send = malloc(2 * bytes);
    recv = calloc(2, bytes);
    for (int i = 0; i < 2 * count; i++) send[i] = rank + 1;
    report("ping-pong", median_time(calls, ping_pong) / 2, count - 1, other + 1);
    report("allreduce", median_time(calls, allreduce), count - 1, 3);
    report("alltoall", median_time(calls, alltoall), 2 * count - 1, 2);
    free(send);
    free(recv);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    other = 1 - rank;
    measure(8, 20000);
    measure(1 << 20, 60);
    return MPI_Finalize();
}
