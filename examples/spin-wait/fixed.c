// Each thread works on its own jobs, and they meet only at the end, in a wait that sleeps.
// Build: cc -O2 -g fixed.c -o fixed -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, JOBS = 50, TRIALS = 20000000 };

static atomic_ulong total;

__attribute__((noinline)) uint64_t simulate(uint64_t first, uint64_t last) {
    uint64_t score = 0;
    for (uint64_t trial = first; trial < last; trial++)
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60;
    return score;
}

static void *run_jobs(void *first) {
    for (long job = (long)first; job < JOBS; job += THREADS) {
        total += simulate(job * TRIALS, (job + 1) * TRIALS);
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
    printf("%lu\n", atomic_load(&total));
    return 0;
}
