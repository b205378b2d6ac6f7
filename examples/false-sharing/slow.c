// Two threads each update their own counters, but the counters share one cache line.
// Build: cc -O2 -g slow.c -o slow -pthread
#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, BUCKETS = 8, SAMPLES = 400000000 };

struct histogram {
    uint32_t counts[BUCKETS];
};

static alignas(128) struct histogram histograms[THREADS];

static void *tally(void *argument) {
    struct histogram *mine = argument;
    for (uint32_t sample = 0; sample < SAMPLES; sample++)
        mine->counts[sample * 2654435761u >> 29]++; // <- slow here
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, tally, &histograms[i]))
            return 1;

    long total = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += histograms[i].counts[0];
    }
    printf("%ld\n", total);
    return 0;
}
