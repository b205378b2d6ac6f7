// branchy sorted|shuffled: one loop with one branch, over the same values in either order.
#include "common.h"

enum { COUNT = 1 << 18, ROUNDS = 1000 };

static unsigned char values[COUNT];

NOINLINE long sum_large(void) {
    long sum = 0;
    for (int index = 0; index < COUNT; index++)
        if (values[index] >= 128) {
            // Keeps the compiler from removing the branch.
            __asm__ volatile("" : "+r"(sum));
            sum += values[index];
        }
    return sum;
}

int main(int argc, char **argv) {
    int is_sorted = argc > 1 && strcmp(argv[1], "sorted") == 0;
    unsigned long state = 1;
    for (int index = 0; index < COUNT; index++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        values[index] = is_sorted ? (unsigned)index / (COUNT / 256) : state >> 56;
    }
    long sum = 0;
    for (int round = 0; round < ROUNDS; round++)
        sum += sum_large();
    return sum == 0;
}
