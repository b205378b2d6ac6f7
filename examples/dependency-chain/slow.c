// Each step of a polynomial hash needs the result of the last, so the multiplies cannot overlap.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>

enum { SIZE = 4096, ROUNDS = 220000 };

static const uint64_t BASE = 0x100000001b3;
static uint32_t words[SIZE];

__attribute__((noinline)) uint64_t fingerprint(const uint32_t *word, int count) {
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = hash * BASE + word[i]; // <- slow here
    return hash;
}

int main(void) {
    for (int i = 0; i < SIZE; i++)
        words[i] = i * i;

    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        words[round % SIZE]++;
        total += fingerprint(words, SIZE);
    }
    printf("%llx\n", (unsigned long long)total);
    return 0;
}
