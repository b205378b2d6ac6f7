// stages ROUNDS: four stages of different kinds in turn. -DMOVED shifts every address; -DDOUBLED=N doubles stage N's work.
#include "common.h"

#ifndef DOUBLED
#define DOUBLED 0
#endif
#define TIMES(stage) for (int time_ = 0; time_ < (DOUBLED == (stage) ? 2 : 1); time_++)

#ifdef MOVED
NOINLINE void padding(void) { __asm__ volatile(".fill 1237, 4, 0"); }
#endif

static unsigned table[1 << 16];
static volatile double sink;

NOINLINE void mix(void) { TIMES(1) WORK(1500000); }

NOINLINE void scatter(void) {
    static unsigned state = 1;
    TIMES(2) for (int i = 0; i < 1000000; i++) table[(state = state * 1664525 + 1013904223) >> 16]++;
}

NOINLINE void divide(void) {
    double value = sink + 2;
    TIMES(3) for (int i = 0; i < 400000; i++) value = 1 + 3 / value;
    sink = value;
}

NOINLINE void scan(void) {
    unsigned hash = 0;
    TIMES(4) for (int i = 0; i < 1000000; i++) hash = hash * 31 + table[i & 0xffff];
    sink = hash;
}

int main(int argc, char **argv) {
    for (int round = argument(argc, argv, 1, 200); round > 0; round--) {
        mix();
        scatter();
        divide();
        scan();
    }
    return 0;
}
