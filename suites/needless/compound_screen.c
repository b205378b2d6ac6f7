// Screens a library of molecular fingerprints for compounds similar to each query.
// Build: cc -O2 -g compound_screen.c -o compound_screen
#include <stdint.h>
#include <stdio.h>

enum { WORDS = 16, COMPOUNDS = 2000, QUERIES = 40000 };

typedef struct {
    uint64_t bits[WORDS];
} fingerprint;

static fingerprint library[COMPOUNDS];
static int weight[COMPOUNDS];
static uint64_t state = 0x2545f4914f6cdd1d;

static uint64_t next_random(void) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

static int shared_features(const fingerprint *a, const fingerprint *b) {
    int n = 0;
    for (int w = 0; w < WORDS; w++)
        n += __builtin_popcountll(a->bits[w] & b->bits[w]);
    return n;
}

static int synthesize(fingerprint *f) {
    for (int w = 0; w < WORDS; w++) {
        uint64_t mask = next_random();
        f->bits[w] = mask & next_random();
    }
    return shared_features(f, f);
}

int main(void) {
    for (int i = 0; i < COMPOUNDS; i++)
        weight[i] = synthesize(&library[i]);
    uint64_t hits = 0;
    for (int q = 0; q < QUERIES; q++) {
        fingerprint query;
        int query_weight = synthesize(&query);
        for (int i = 0; i < COMPOUNDS; i++) {
            int both = shared_features(&query, &library[i]);
            hits += 6 * both > query_weight + weight[i] - both;
        }
    }
    printf("%llu\n", (unsigned long long)hits);
    return 0;
}
