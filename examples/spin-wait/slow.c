// Two threads take turns, and each spins on a flag for as long as the other works.
// Build: cc -O2 -g slow.c -o slow -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, JOBS = 50, TRIALS = 20000000 };

static atomic_long turn;
static atomic_ulong total;

__attribute__((noinline)) uint64_t simulate(uint64_t first, uint64_t last) {
    uint64_t score = 0;
    for (uint64_t trial = first; trial < last; trial++)
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60;
    return score;
}

static void *run_jobs(void *first) {
    for (long job = (long)first; job < JOBS; job += THREADS) {
        while (atomic_load(&turn) != job) // <- slow here
            ;
        total += simulate(job * TRIALS, (job + 1) * TRIALS);
        atomic_store(&turn, job + 1);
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
