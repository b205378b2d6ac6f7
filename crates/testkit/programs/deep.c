// Two callers take turns, far faster than the sampling rate, to reach their own leaves through the same deep frames.
#include "common.h"

NOINLINE void leaf_a(void) { WORK(60000); }
NOINLINE void leaf_b(void) { WORK(60001); }

NOINLINE void recurse(int depth, void (*leaf)(void)) {
    volatile char frame[64];
    frame[0] = 0;
    depth ? recurse(depth - 1, leaf) : leaf();
    (void)frame[0];
}

NOINLINE void big_frame(void (*leaf)(void)) {
    volatile char frame[128 << 10];
    frame[0] = 0;
    leaf();
    (void)frame[0];
}

NOINLINE void caller_a(int big) { big ? big_frame(leaf_a) : recurse(2000, leaf_a); STAY_ON_STACK(); }
NOINLINE void caller_b(int big) { big ? big_frame(leaf_b) : recurse(2000, leaf_b); STAY_ON_STACK(); }

int main(int argc, char **argv) {
    for (int big = 0; big < 2; big++)
        for (double end = cpu_seconds() + argument(argc, argv, 1, 0.5); cpu_seconds() < end;)
            for (int turn = 0; turn < 10; turn++) {
                caller_a(big);
                caller_b(big);
            }
    return 0;
}
