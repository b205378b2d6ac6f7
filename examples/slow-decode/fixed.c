// With -mlzcnt, __builtin_clzll becomes LZCNT, which is a single operation.
// Build: cc -O2 -g -mlzcnt fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { COUNT = 2048, ROUNDS = 290000 };

static uint64_t values[COUNT];

// The bits needed to store every value as its difference from `base`.
__attribute__((noinline)) uint64_t encoded_bits(const uint64_t *value, int count, uint64_t base) {
    uint64_t bits = 0;
    for (int i = 0; i < count; i++)
        bits += 64 - __builtin_clzll((value[i] - base) | 1);
    return bits;
}

int main(void) {
    for (uint64_t i = 0; i < COUNT; i++)
        values[i] = ROUNDS + i * i * i;

    uint64_t total = 0;
    for (int base = 0; base < ROUNDS; base++)
        total += encoded_bits(values, COUNT, base);
    printf("%llu\n", (unsigned long long)total);
    return 0;
}
