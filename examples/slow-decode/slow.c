// A hand-written bit test uses BT on memory, which both Intel and AMD run from microcode.
// Build: cc -O2 -g slow.c -o slow
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { PORTS = 65536, COUNT = 2048, ROUNDS = 250000 };

static uint64_t open_ports[PORTS / 64];
static uint16_t packets[COUNT];

static inline bool test_bit(const uint64_t *map, uint64_t bit) {
    bool is_set;
    __asm__("btq %2, %1" : "=@ccc"(is_set) : "m"(*map), "r"(bit) : "memory"); // <- slow here
    return is_set;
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
