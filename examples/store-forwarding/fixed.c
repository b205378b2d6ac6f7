// The decoder keeps the last four bytes in a register, and does not read its output back.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { SIZE = 8000, ROUNDS = 20000 };

static uint8_t input[SIZE], output[SIZE];

// Decodes the input, and counts the places where a four-byte marker ends.
__attribute__((noinline)) int decode(uint8_t key, uint32_t marker) {
    int markers = 0;
    uint32_t last_four = 0;
    for (int i = 3; i < SIZE; i++) {
        output[i] = input[i] ^ key;
        last_four = last_four >> 8 | (uint32_t)output[i] << 24;
        markers += last_four == marker;
    }
    return markers;
}

int main(void) {
    for (int i = 0; i < SIZE; i++)
        input[i] = i;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += decode(round, 0x07060504 + round / 256) + output[round % SIZE];
    printf("%ld\n", total);
    return 0;
}
