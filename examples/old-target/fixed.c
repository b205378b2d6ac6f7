// Built for x86-64-v2, the loop counts the bits of a word with one instruction.
// Build: cc -O2 -g -march=x86-64-v2 fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { COUNT = 2048, ROUNDS = 450000 };

static uint64_t fingerprints[COUNT];

__attribute__((noinline)) long total_distance(const uint64_t *word, int count, uint64_t query) {
    long total = 0;
    for (int i = 0; i < count; i++)
        total += __builtin_popcountll(word[i] ^ query);
    return total;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        fingerprints[i] = i * 0x9e3779b97f4a7c15u;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += total_distance(fingerprints, COUNT, round * 0xbf58476d1ce4e5b9u);
    printf("%ld\n", total);
    return 0;
}
