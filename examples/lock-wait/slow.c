// Each thread holds the lock for the whole of a job, so the other sleeps until it is done.
// Build: cc -O2 -g slow.c -o slow -pthread
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, JOBS = 750, TRIALS = 2000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t total;

__attribute__((noinline)) uint64_t simulate(uint64_t first, uint64_t last) {
    uint64_t score = 0;
    for (uint64_t trial = first; trial < last; trial++)
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60;
    return score;
}

static void *run_jobs(void *first) {
    for (long job = (long)first; job < JOBS; job += THREADS) {
        pthread_mutex_lock(&lock); // <- slow here
        total += simulate(job * TRIALS, (job + 1) * TRIALS);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, run_jobs, (void *)i))
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%llu\n", (unsigned long long)total);
    return 0;
}
