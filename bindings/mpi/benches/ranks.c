// The work of ranks.rs, on an MPI.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 11 };

#define WORLD MPI_COMM_WORLD

static int rank, size, count, root;
static double *send, *recv;

static void barrier(void) { MPI_Barrier(WORLD); }

static void ping_pong(void) {
    if (rank == 0) MPI_Send(send, count, MPI_DOUBLE, 1, 0, WORLD);
    if (rank <= 1) MPI_Recv(recv, count, MPI_DOUBLE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(send, count, MPI_DOUBLE, 0, 0, WORLD);
}

static void broadcast(void) { MPI_Bcast(recv, count, MPI_DOUBLE, root++ % size, WORLD); }

static void allreduce(void) { MPI_Allreduce(send, recv, count, MPI_DOUBLE, MPI_SUM, WORLD); }

static void allgather(void) { MPI_Allgather(send, count, MPI_DOUBLE, recv, count, MPI_DOUBLE, WORLD); }

static void alltoall(void) { MPI_Alltoall(send, count, MPI_DOUBLE, recv, count, MPI_DOUBLE, WORLD); }

static int by_value(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_time(int calls, void (*call)(void)) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        barrier();
        const double start = MPI_Wtime();
        for (int i = 0; i < calls; i++) call();
        times[batch] = (MPI_Wtime() - start) * 1e6 / calls;
        MPI_Allreduce(MPI_IN_PLACE, &times[batch], 1, MPI_DOUBLE, MPI_MAX, WORLD);
    }
    qsort(times, BATCHES, sizeof *times, by_value);
    return times[BATCHES / 2];
}

static void report(const char *name, double time, int checked, double expected) {
    if (rank == 0) printf("%s %zu %.3f\n", name, count * sizeof *send, time);
    if (recv[checked] != expected) MPI_Abort(WORLD, 1);
}

static void measure(int bytes, int calls) {
    count = bytes / sizeof *send;
    send = calloc(size, bytes);
    recv = calloc(size, bytes);
    for (int i = 0; i < size * count; i++) send[i] = rank + 1;
    report("ping-pong", median_time(calls, ping_pong) / 2, count - 1, rank <= 1 ? 2 - rank : 0);
    root = 0;
    report("broadcast", median_time(calls, broadcast), count - 1, 2);
    report("allreduce", median_time(calls, allreduce), count - 1, size * (size + 1) / 2);
    report("allgather", median_time(calls, allgather), size * count - 1, size);
    recv[size * count - 1] = 0;
    report("alltoall", median_time(calls, alltoall), size * count - 1, size);
    free(send);
    free(recv);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    const double time = median_time(5000, barrier);
    if (rank == 0) printf("barrier 0 %.3f\n", time);
    measure(8, 5000);
    measure(64 << 10, 100);
    measure(1 << 20, 8);
    return MPI_Finalize();
}
