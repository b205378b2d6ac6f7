// Four partial hashes advance side by side, and are combined into the same result at the end.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { SIZE = 4096, ROUNDS = 220000 };

static const uint64_t BASE = 0x100000001b3;
static uint32_t words[SIZE];

// `count` must be a multiple of 4.
__attribute__((noinline)) uint64_t fingerprint(const uint32_t *word, int count) {
    uint64_t a = 0, b = 0, c = 0, d = 0, step = BASE * BASE * BASE * BASE;
    for (int i = 0; i < count; i += 4) {
        a = a * step + word[i];
        b = b * step + word[i + 1];
        c = c * step + word[i + 2];
        d = d * step + word[i + 3];
    }
    return ((a * BASE + b) * BASE + c) * BASE + d;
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
