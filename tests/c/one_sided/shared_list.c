// All ranks append to one list in a dynamic window, under exclusive locks. A rank that finds the tail
// taken locks its owner again and again until the link appears, and must not starve the rank that
// has yet to write it.
#include <assert.h>
#include <mpi.h>
#include <stddef.h>
#include <stdlib.h>

enum { NODES_EACH = 32, NOBODY = -1 };

typedef struct {
    int rank;
    MPI_Aint address;
} link_t;

static MPI_Win window;

#define LOCKED(rank, call) (MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window), call, MPI_Win_unlock(rank, window))

static link_t new_node(int rank) {
    link_t *node, self = {rank};
    MPI_Alloc_mem(sizeof *node, MPI_INFO_NULL, &node);
    *node = (link_t){NOBODY, 0};
    MPI_Win_attach(window, node, sizeof *node);
    MPI_Get_address(node, &self.address);
    return self;
}

static void append(link_t tail, link_t node) {
    for (const int nobody = NOBODY;;) {
        link_t next = {0};
        MPI_Aint link = tail.address + offsetof(link_t, address);
        LOCKED(tail.rank, MPI_Compare_and_swap(&node.rank, &nobody, &next.rank, MPI_INT, tail.rank, tail.address, window));
        if (next.rank == NOBODY) {
            LOCKED(tail.rank, MPI_Put(&node.address, 1, MPI_AINT, tail.rank, link, 1, MPI_AINT, window));
            return;
        }
        while (!next.address) LOCKED(tail.rank, MPI_Get(&next.address, 1, MPI_AINT, tail.rank, link, 1, MPI_AINT, window));
        tail = next;
    }
}

int main(int argc, char **argv) {
    int rank, ranks, length = 0, has_message;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    link_t head = rank == 0 ? new_node(0) : (link_t){0};
    MPI_Bcast(&head.address, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    link_t tail = head;
    for (int i = 0; i < NODES_EACH; i++) {
        link_t node = new_node(rank);
        append(tail, node);
        tail = node;
        for (int k = 0; k < 100; k++) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (link_t at = head, next; rank == 0 && at.rank != NOBODY; at = next, length++)
        LOCKED(at.rank, MPI_Get(&next, sizeof next, MPI_BYTE, at.rank, at.address, sizeof next, MPI_BYTE, window));
    assert(rank != 0 || length == 1 + ranks * NODES_EACH);
    MPI_Win_free(&window);
    MPI_Finalize();
}
