// Compresses blocks of telemetry readings with an Exp-Golomb code.
// Build: cc -O2 -g telemetry_codec.c -o telemetry_codec
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { READINGS = 16384, CAPACITY = READINGS * 3 + 8 };
enum { BLOCKS = 12500 };

struct code {
    uint32_t bits, length;
};

static struct code codes[256];

static void build_codes(void) {
    for (uint32_t v = 0; v < 256; v++) {
        uint32_t k = 31 - __builtin_clz(v + 1);
        codes[v].bits = ((v + 1 - (1u << k)) << 1 | 1) << k;
        codes[v].length = 2 * k + 1;
    }
}

__attribute__((noinline)) size_t encode_block(const uint8_t *readings, size_t n, uint8_t *out) {
    size_t position = 0;
    for (size_t i = 0; i < n; i++) {
        struct code c = codes[readings[i]];
        uint64_t word;
        memcpy(&word, out + position / 8, sizeof word);
        word |= (uint64_t)c.bits << position % 8;
        memcpy(out + position / 8, &word, sizeof word);
        position += c.length;
    }
    return (position + 7) / 8;
}

int main(void) {
    static uint8_t readings[READINGS], packet[CAPACITY];
    build_codes();
    srand(21);
    for (int i = 0; i < READINGS; i++)
        readings[i] = rand() % 64;

    uint64_t checksum = 0;
    size_t size = 0;
    for (int b = 0; b < BLOCKS; b++) {
        readings[b % READINGS] = rand() % 64;
        memset(packet, 0, size);
        size = encode_block(readings, READINGS, packet);
        checksum = checksum * 31 + size + packet[b % size];
    }
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
