// `heavy` takes three quarters of the time and `light` one, both in the inlined `spin`.
// Usage: known_split [SECONDS [thread | library | moved]]
#include "common.h"

#include <sys/mman.h>

#define HOT NOINLINE __attribute__((section("hot")))
enum { ROUNDS = 8, PAGE = 4096 };

static inline __attribute__((always_inline)) void spin(double duration) { BURN(duration); }

HOT void heavy(double duration) { spin(3 * duration); }

HOT void light(double duration) { spin(duration); }

NOINLINE void driver(double duration) {
    for (int round = 0; round < ROUNDS; round++) {
        heavy(duration / ROUNDS / 4);
        light(duration / ROUNDS / 4);
    }
}

NOINLINE void *worker(void *duration) {
    driver(*(double *)duration);
    STAY_ON_STACK();
    return NULL;
}

static int compare(const void *left, const void *right) { return strcmp(left, right); }

// In musl these routines are partly assembly, and none has unwind tables.
NOINLINE void in_library(double duration) {
    static char texts[512][256], copy[sizeof texts];
    for (double end = cpu_seconds() + duration; cpu_seconds() < end;) {
        for (unsigned index = 0; index < 512; index++) snprintf(texts[index], 256, "%g", (index * 7919 % 512) / 3.0);
        qsort(texts, 512, 256, compare);
        for (int times = 0; times < 50; times++) {
            memmove(copy + 1, memcpy(copy, texts, sizeof copy), sizeof copy - 1);
            __asm__ volatile("" : : "r"(copy) : "memory");
        }
    }
}

// Puts the pages of the hot code on anonymous memory, as loaders for huge pages do. One of them may hold this function.
NOINLINE void move_code(void) {
    char *start = (char *)((size_t)heavy / PAGE * PAGE);
    char *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mremap(memcpy(copy, start, PAGE), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    // Unlike mremap, this is announced to perf_event.
    CHECK(mprotect(start, PAGE, PROT_READ | PROT_EXEC) == 0);
}

int main(int argc, char **argv) {
    double duration = argument(argc, argv, 1, 0.3);
    const char *mode = argc > 2 ? argv[2] : "";
    pthread_t thread;
    if (!strcmp(mode, "moved")) move_code();
    close(creat("started", 0666));
    if (!strcmp(mode, "thread")) {
        CHECK(pthread_create(&thread, NULL, worker, &duration) == 0 && pthread_join(thread, NULL) == 0);
    } else {
        (strcmp(mode, "library") ? driver : in_library)(duration);
    }
    STAY_ON_STACK();
    return 0;
}
