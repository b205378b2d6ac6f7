// Spends three quarters of its CPU time computing, and one quarter loading from memory.
// Build with: cc -O2 -g examples/split.c -o split
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TABLE_SIZE = 1 << 18, ROUNDS = 20 };

static uint32_t table[TABLE_SIZE];

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((noinline)) uint64_t compute(uint64_t state) {
    for (int step = 0; step < 200000; step++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        state ^= state >> 29;
    }
    return state;
}

__attribute__((noinline)) uint32_t load(uint32_t index) {
    for (int step = 0; step < 50000; step++)
        index = table[index];
    return index;
}

int main(int argc, char **argv) {
    double round = (argc > 1 ? atof(argv[1]) : 2) / ROUNDS;
    for (uint32_t index = 0; index < TABLE_SIZE; index++)
        table[index] = (index * 40505 + 1) % TABLE_SIZE;

    uint64_t state = 1;
    uint32_t index = 0;
    double start = cpu_seconds();
    for (int done = 0; done < ROUNDS; done++, start += round) {
        while (cpu_seconds() < start + 0.75 * round)
            state = compute(state);
        while (cpu_seconds() < start + round)
            index = load(index);
    }
    printf("%llx %x\n", (unsigned long long)state, index);
    return 0;
}
