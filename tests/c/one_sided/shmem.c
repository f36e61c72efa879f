// OpenSHMEM on its default heap: puts, gets, atomics, and a pointer into the neighbour's memory.
#include <assert.h>
#include <shmem.h>
#include <stdlib.h>

enum { WORDS = 1 << 17, ADDS = 1000 };

// Symmetric too, but in the program's own memory.
static long static_counter;

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), count = shmem_n_pes(), next = (me + 1) % count, previous = (me + count - 1) % count;
    long *data = shmem_malloc(WORDS * sizeof(long)), *words = shmem_calloc(3, sizeof(long));
    // Open MPI zeroes the words after its barrier, and could wipe an early put.
    shmem_barrier_all();
    long *ours = malloc(WORDS * sizeof(long)), *flag = &words[0], *counter = &words[1], *stored = &words[2];

    for (long round = 1; round <= 20; round++) {
        for (int i = 0; i < WORDS; i++) ours[i] = round * i + me;
        shmem_long_put(data, ours, WORDS, next);
        shmem_fence();
        shmem_long_p(flag, round, next);
        shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
        for (int i = 0; i < WORDS; i++) assert(data[i] == round * i + previous);
        assert(shmem_long_g(&data[WORDS - 1], next) == round * (WORDS - 1) + me);
        shmem_barrier_all();
    }

    for (int i = 0; i < ADDS; i++) shmem_long_atomic_fetch_add(counter, 1, 0);
    shmem_long_atomic_add(&static_counter, 1, 0);
    long *theirs = shmem_ptr(stored, next);
    assert(theirs);
    *theirs = me + 1;
    shmem_barrier_all();
    assert(*stored == previous + 1);
    assert(me != 0 || (*counter == ADDS * count && static_counter == count));
    shmem_finalize();
}
