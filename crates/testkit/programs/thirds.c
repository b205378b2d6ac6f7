// thirds SECONDS: the main thread spins, sleeps and waits for a mutex, for that long each.
#include "common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t locked;
static double duration;

NOINLINE void spin(void) { BURN(duration); }

NOINLINE void take_nap(void) {
    // A frame of varying size: /proc shows too few registers to unwind it.
    volatile char scratch[(int)duration + 64];
    scratch[0] = 0;
    usleep(duration * 1e6 + scratch[0]);
    STAY_ON_STACK();
}

NOINLINE void take_lock(void) { pthread_mutex_lock(&lock); STAY_ON_STACK(); }

NOINLINE void *hold_lock(void *unused) {
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&locked);
    usleep(duration * 1e6);
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(int argc, char **argv) {
    duration = argument(argc, argv, 1, 1);
    spin();
    take_nap();
    pthread_t holder;
    pthread_barrier_init(&locked, NULL, 2);
    pthread_create(&holder, NULL, hold_lock, NULL);
    pthread_barrier_wait(&locked);
    take_lock();
    return pthread_join(holder, NULL);
}
