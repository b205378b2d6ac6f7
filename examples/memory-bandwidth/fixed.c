// All the queries run over one block of prices while it is cached, so memory is read only once.
// Build: cc -O2 -g -ftree-vectorize -mavx2 fixed.c -o fixed
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNT = 1 << 25, QUERIES = 150, HUGE_PAGE = 2 << 20, BLOCK = 4096 };

__attribute__((noinline)) int count_above(const int *price, int count, int limit) {
    int matches = 0;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        matches += price[i] > limit;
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
    for (int start = 0; start < COUNT; start += BLOCK)
        for (int limit = 0; limit < QUERIES; limit++)
            total += count_above(prices + start, BLOCK, limit);
    printf("%ld\n", total);
    free(prices);
    return 0;
}
