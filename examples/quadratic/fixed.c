// A hash table says whether an id has been kept already.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { COUNT = 4000, SLOTS = 16384, ROUNDS = 700 };

static uint32_t visits[COUNT], visitors[COUNT];

__attribute__((noinline)) int keep_unique(uint32_t *out, const uint32_t *ids, int count) {
    uint32_t seen[SLOTS] = {0}; // No id is 0.
    int kept = 0;
    for (int i = 0; i < count; i++) {
        uint32_t at = (ids[i] * 2654435761u >> 16) % SLOTS;
        while (seen[at] && seen[at] != ids[i])
            at = (at + 1) % SLOTS;
        if (!seen[at])
            out[kept++] = seen[at] = ids[i];
    }
    return kept;
}

int main(void) {
    uint64_t state = 1, total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            visits[i] = 1 + (state >> 48);
        }
        int kept = keep_unique(visitors, visits, COUNT);
        total += kept + visitors[kept / 2];
    }
    printf("%llu\n", (unsigned long long)total);
    return 0;
}
