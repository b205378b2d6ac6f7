// Makes calls and little else: `many_calls RANK` computes that Fibonacci number, and prints the calls and the seconds.
#include "common.h"

static long calls;

NOINLINE long fibonacci(long rank) {
    calls++;
    if (rank < 2) return rank;
    long sum = fibonacci(rank - 1) + fibonacci(rank - 2);
    __asm__ volatile("" : "+r"(sum));
    return sum;
}

int main(int argc, char **argv) {
    double start = seconds(CLOCK_MONOTONIC);
    CHECK(fibonacci((long)argument(argc, argv, 1, 33)) > 0);
    printf("%ld %f\n", calls, seconds(CLOCK_MONOTONIC) - start);
}
