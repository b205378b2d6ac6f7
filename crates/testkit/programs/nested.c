// main -> outer -> middle -> leaf, with an inlined helper in leaf. Writes `started` and `finished` files.
#include "common.h"

static inline __attribute__((always_inline)) void helper(double duration) { BURN(duration); }

NOINLINE void leaf(double duration) { helper(duration); }

NOINLINE void middle(double duration) {
    // A frame of varying size, which needs the frame pointer to unwind.
    volatile char scratch[(int)duration + 64];
    scratch[0] = 0;
    leaf(duration + scratch[0]);
    STAY_ON_STACK();
}

NOINLINE void outer(double duration) { middle(duration); STAY_ON_STACK(); }

int main(int argc, char **argv) {
    close(creat("started", 0666));
    outer(argument(argc, argv, 1, 0.3));
    close(creat("finished", 0666));
    return 0;
}
