// Flags of 8 bytes are set at random over 32 MiB. Each store has to fetch its line first.
// Build: cc -O2 -g slow.c -o slow
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { SLOTS = 1 << 22, KEYS = 2000000, ROUNDS = 80, HUGE_PAGE = 2 << 20 };

static alignas(HUGE_PAGE) uint64_t seen[SLOTS];

__attribute__((noinline)) void mark_seen(uint32_t first, uint32_t last) {
    for (uint32_t key = first; key < last; key++) {
        uint32_t hash = key * 2654435761u;
        uint32_t slot = (hash ^ hash >> 15) % SLOTS;
        seen[slot] = 1; // <- slow here
    }
}

int main(void) {
    madvise(seen, sizeof seen, MADV_HUGEPAGE); // Keeps TLB misses out of the picture.
    for (uint32_t round = 0; round < ROUNDS; round++)
        mark_seen(round * 1000, round * 1000 + KEYS);

    long distinct = 0;
    for (int slot = 0; slot < SLOTS; slot++)
        distinct += seen[slot];
    printf("%ld\n", distinct);
    return 0;
}
