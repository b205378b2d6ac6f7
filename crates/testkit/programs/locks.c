// Two threads take turns at a mutex: each does one part of its work alone, and two parts holding the lock.
#include "common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

NOINLINE void alone(void) { WORK(1000000); }
NOINLINE void holding_lock(void) { WORK(2000001); }
NOINLINE void take_lock(void) { pthread_mutex_lock(&lock); STAY_ON_STACK(); }

static void *worker(void *unused) {
    for (int round = 0; round < 500; round++) {
        alone();
        take_lock();
        holding_lock();
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int main(void) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, worker, NULL) == 0);
    worker(NULL);
    return pthread_join(other, NULL);
}
