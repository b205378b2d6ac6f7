// To drop duplicates, each id is compared with all those kept so far.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>

enum { COUNT = 4000, ROUNDS = 700 };

static uint32_t visits[COUNT], visitors[COUNT];

__attribute__((noinline)) int keep_unique(uint32_t *out, const uint32_t *ids, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        int at = 0;
        while (at < kept && out[at] != ids[i]) // <- slow here
            at++; // <- slow here
        if (at == kept)
            out[kept++] = ids[i];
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
