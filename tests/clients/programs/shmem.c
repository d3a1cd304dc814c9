/* OpenSHMEM puts, gets, atomics, locks and waits, on the symmetric heap and on static data. */
#include "trips.h"
#include <shmem.h>
#include <stdio.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "PE %d, line %d: %s\n", me, __LINE__, #condition), shmem_global_exit(1)))

enum { COUNT = 1 << 18, TURNS = 20 };

static long own[COUNT], fetched[COUNT], arrived, counter, guarded, lock, ball = -1;
static int me, right;

static void pass_ball(int number) {
    if (me == 0) shmem_long_p(&ball, number, right);
    shmem_long_wait_until(&ball, SHMEM_CMP_EQ, number);
    if (me != 0) shmem_long_p(&ball, number, right);
    shmem_quiet();
}

int main(void) {
    shmem_init();
    me = shmem_my_pe();
    int pes = shmem_n_pes(), left = (me + pes - 1) % pes;
    right = (me + 1) % pes;
    long *heap = shmem_malloc(sizeof own);
    for (long i = 0; i < COUNT; i++) own[i] = i * pes + me;
    shmem_barrier_all();

    shmem_long_put_nbi(heap, own, COUNT, right);
    shmem_quiet();
    shmem_long_p(&arrived, 1, right);
    shmem_long_wait_until(&arrived, SHMEM_CMP_EQ, 1);
    shmem_long_get(fetched, own, COUNT, right);
    for (long i = 0; i < COUNT; i++) CHECK(heap[i] == i * pes + left && fetched[i] == i * pes + right);

    for (int turn = 0; turn < TURNS; turn++) {
        CHECK(shmem_long_atomic_fetch_add(&counter, 1, 0) < TURNS * pes);
        shmem_set_lock(&lock);
        shmem_long_p(&guarded, shmem_long_g(&guarded, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(me != 0 || (counter == TURNS * pes && guarded == TURNS * pes));
    time_trips("puts", me == 0, pass_ball);
    shmem_free(heap);
    shmem_finalize();
    if (me == 0) printf("%d PEs agree\n", pes);
}
