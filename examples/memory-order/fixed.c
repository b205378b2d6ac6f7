// The flags have an array of their own, so no load reads what the loop stores.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { STEPS = 4000, RULES = 32, ROUNDS = 50000 };

static uint32_t inputs[STEPS];
static uint8_t kinds[STEPS];
static uint32_t salts[RULES], is_used[RULES];

static uint32_t scramble(uint32_t key) {
    key *= 0x9e3779b1;
    key ^= key >> 15;
    key *= 0x85ebca6b;
    return key ^ key >> 13;
}

// Hashes each input with the salt of its kind, and marks the rule that this selects.
__attribute__((noinline)) void mark_rules(uint32_t seed) {
    for (int i = 0; i < STEPS; i++) {
        uint32_t key = scramble(salts[kinds[i]] + (inputs[i] ^ seed));
        is_used[key % RULES] = 1;
    }
}

int main(void) {
    for (int i = 0; i < STEPS; i++) {
        inputs[i] = scramble(i + 1);
        kinds[i] = scramble(inputs[i]) % RULES;
        salts[i % RULES] = i;
    }
    long used = 0;
    for (int round = 0; round < ROUNDS; round++) {
        mark_rules(round);
        used += is_used[round % RULES];
    }
    printf("%ld\n", used);
    return 0;
}
