// The threads share the short step of each batch, but the main thread does the long one alone.
// Build: cc -O2 -g -falign-loops=32 slow.c -o slow -pthread
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, BATCHES = 18, SAMPLES = 40000000, TRIALS = 8000000 };

struct job {
    uint64_t id, seed, score;
};

__attribute__((noinline)) uint64_t calibrate(uint64_t first, uint64_t last) {
    uint64_t seed = 0;
    for (uint64_t sample = first; sample < last; sample++) // <- slow here
        seed += (sample ^ sample >> 11) * 0xbf58476d1ce4e5b9u >> 58; // <- slow here
    return seed;
}

static void *simulate(void *argument) {
    struct job *job = argument;
    uint64_t score = 0;
    for (uint64_t trial = job->seed; trial < job->seed + TRIALS; trial++)
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60;
    job->score = score;
    return NULL;
}

int main(void) {
    uint64_t total = 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        struct job jobs[THREADS];
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++) {
            struct job *job = &jobs[i];
            job->id = batch * THREADS + i;
            job->seed = calibrate(job->id * SAMPLES, (job->id + 1) * SAMPLES);
        }
        for (int i = 0; i < THREADS; i++)
            if (pthread_create(&threads[i], NULL, simulate, &jobs[i]))
                return 1;
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
            total += jobs[i].score;
        }
    }
    printf("%llu\n", (unsigned long long)total);
    return 0;
}
