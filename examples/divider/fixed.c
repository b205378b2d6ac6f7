// The size is a power of two, so a mask gives the same bucket without a division.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { KEYS = 1000000, ROUNDS = 520 };

static uint32_t buckets[4096];

__attribute__((noinline)) void count_keys(uint64_t first, uint64_t size) {
    for (uint64_t key = first; key < first + KEYS; key++) {
        uint64_t hash = key * 0x9e3779b97f4a7c15u;
        buckets[hash & (size - 1)]++;
    }
}

int main(void) {
    for (uint64_t round = 0; round < ROUNDS; round++)
        count_keys(round * KEYS, 1024 << round % 3);

    uint32_t fullest = 0;
    for (int i = 0; i < 4096; i++)
        if (buckets[i] > fullest)
            fullest = buckets[i];
    printf("%u\n", fullest);
    return 0;
}
