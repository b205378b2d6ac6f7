// Four background threads for each core refine a forecast until the report is done. The thread
// that writes the report has to queue with them for a core.
// Build: cc -O2 -g slow.c -o slow -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_HELPERS = 1024, JOBS = 180, TRIALS = 1000000 };

static atomic_bool done;
static atomic_ulong forecast;

__attribute__((noinline)) uint64_t simulate(uint64_t first, uint64_t last) {
    uint64_t score = 0;
    for (uint64_t trial = first; trial < last; trial++) // <- slow here
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60; // <- slow here
    return score;
}

static void *refine_forecast(void *unused) {
    for (uint64_t first = 0; !done; first += TRIALS)
        forecast += simulate(first, first + TRIALS);
    return unused;
}

int main(void) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    long helpers = 4 * cores;
    if (helpers > MAX_HELPERS)
        helpers = MAX_HELPERS;
    pthread_t threads[MAX_HELPERS];
    for (long i = 0; i < helpers; i++)
        if (pthread_create(&threads[i], NULL, refine_forecast, NULL)) // <- slow here
            return 1;

    uint64_t report = 0;
    for (uint64_t job = 0; job < JOBS; job++)
        report += simulate(job * TRIALS, (job + 1) * TRIALS);
    done = 1;
    for (long i = 0; i < helpers; i++)
        pthread_join(threads[i], NULL);
    printf("%llu\n", (unsigned long long)report);
    return 0;
}
