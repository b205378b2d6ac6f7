// Every query streams all 128 MiB of prices from memory again.
// Build: cc -O2 -g -ftree-vectorize -mavx2 slow.c -o slow
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNT = 1 << 25, QUERIES = 150, HUGE_PAGE = 2 << 20 };

__attribute__((noinline)) int count_above(const int *price, int count, int limit) {
    int matches = 0;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        matches += price[i] > limit; // <- slow here
    return matches;
}

int main(void) {
    int *prices = aligned_alloc(HUGE_PAGE, COUNT * sizeof *prices);
    if (!prices)
        return 1;
    madvise(prices, COUNT * sizeof *prices, MADV_HUGEPAGE); // Makes the set-up quick.
    for (unsigned i = 0; i < COUNT; i++)
        prices[i] = i * 2654435761u >> 22;

    long total = 0;
    for (int limit = 0; limit < QUERIES; limit++)
        total += count_above(prices, COUNT, limit);
    printf("%ld\n", total);
    free(prices);
    return 0;
}
