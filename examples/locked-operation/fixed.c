// Each thread keeps its own sum, and adds it to the atomic total once.
// Build: cc -O2 -g fixed.c -o fixed -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 2, MESSAGES = 50000000, FIELDS = 6 };

static atomic_ulong total_bytes;

static uint32_t message_size(uint32_t id) {
    uint32_t size = 0;
    for (uint32_t field = 0; field < FIELDS; field++)
        size += (id ^ field) * 2654435761u >> 24;
    return size;
}

static void *count_traffic(void *unused) {
    unsigned long bytes = 0;
    for (uint32_t id = 0; id < MESSAGES; id++)
        bytes += message_size(id);
    atomic_fetch_add(&total_bytes, bytes);
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, count_traffic, NULL))
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%lu\n", atomic_load(&total_bytes));
    return 0;
}
