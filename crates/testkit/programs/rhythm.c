// Spends the first quarter of every millisecond of the clock in one function, and the rest in another.
#include "common.h"

static long phase(void) { return (long)(seconds(CLOCK_MONOTONIC) * 1e6) % 1000; }

NOINLINE void first_quarter(void) { while (phase() < 250) WORK(500); }
NOINLINE void the_rest(void) { while (phase() >= 250) WORK(501); }

int main(void) {
    for (int turn = 0; turn < 2000; turn++) {
        first_quarter();
        the_rest();
    }
    return 0;
}
