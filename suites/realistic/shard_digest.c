// Computes a chain of SHA3-256 digests, each over a shard header and the digest before it.
// Build: cc -O3 -march=x86-64-v3 -fno-tree-vectorize -g shard_digest.c -o shard_digest
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SHARDS = 3000000 };

static const int rotation[25] = {0,  1,  62, 28, 27, 36, 44, 6,  55, 20, 3,  10, 43,
                                 25, 39, 41, 45, 15, 21, 8,  18, 2,  61, 56, 14};
static uint64_t round_constant[24];

static inline uint64_t rotl(uint64_t v, int n) {
    return v << n | v >> (-n & 63);
}

static void init_constants(void) {
    uint8_t lfsr = 1;
    for (int r = 0; r < 24; r++) {
        for (int j = 0; j < 7; j++) {
            round_constant[r] |= (uint64_t)(lfsr & 1) << ((1 << j) - 1);
            lfsr = lfsr << 1 ^ (lfsr & 0x80 ? 0x71 : 0);
        }
    }
}

__attribute__((noinline)) void permute(uint64_t a[restrict 25]) {
    for (int r = 0; r < 24; r++) {
        uint64_t c[5], b[25];
        for (int x = 0; x < 5; x++)
            c[x] = a[x] ^ a[x + 5] ^ a[x + 10] ^ a[x + 15] ^ a[x + 20];
#pragma GCC unroll 5
        for (int x = 0; x < 5; x++) {
            uint64_t d = c[(x + 4) % 5] ^ rotl(c[(x + 1) % 5], 1);
#pragma GCC unroll 5
            for (int y = 0; y < 5; y++)
                b[y + 5 * ((2 * x + 3 * y) % 5)] = rotl(a[x + 5 * y] ^ d, rotation[x + 5 * y]);
        }
#pragma GCC unroll 5
        for (int y = 0; y < 25; y += 5)
#pragma GCC unroll 5
            for (int x = 0; x < 5; x++)
                a[y + x] = b[y + x] ^ (~b[y + (x + 1) % 5] & b[y + (x + 2) % 5]);
        a[0] ^= round_constant[r];
    }
}

int main(void) {
    uint64_t digest[4] = {0};
    init_constants();
    for (uint64_t shard = 0; shard < SHARDS; shard++) {
        uint64_t state[25] = {digest[0], digest[1], digest[2], digest[3], shard, 0x06};
        state[16] = 1ull << 63;
        permute(state);
        memcpy(digest, state, sizeof digest);
    }
    printf("%016llx\n", (unsigned long long)digest[0]);
    return 0;
}
