// Plain C loads the word and shifts it, which are simple operations.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { PORTS = 65536, COUNT = 2048, ROUNDS = 250000 };

static uint64_t open_ports[PORTS / 64];
static uint16_t packets[COUNT];

static inline bool test_bit(const uint64_t *map, uint64_t bit) {
    return map[bit / 64] >> bit % 64 & 1;
}

__attribute__((noinline)) long count_open(const uint16_t *port, int count) {
    long open = 0;
    for (int i = 0; i < count; i++)
        open += test_bit(open_ports, port[i]);
    return open;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        packets[i] = i * 40503;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        open_ports[round % (PORTS / 64)] += round;
        total += count_open(packets, COUNT);
    }
    printf("%ld\n", total);
    return 0;
}
