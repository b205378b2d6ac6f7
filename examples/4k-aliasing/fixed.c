// The output starts half a page further on, so no load resembles a recent store.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 2048, GAP = 512 };
enum { ROUNDS = 1000000 };

static struct {
    int in[COUNT];
    int gap[GAP];
    int out[COUNT];
} signal;

__attribute__((noinline)) void amplify(int *out, const int *in, int count, int gain) {
    for (int i = 0; i < count; i++)
        out[i] = in[i] * gain;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        signal.in[i] = i % 100;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        amplify(signal.out, signal.in, COUNT - round % 2, round);
        total += signal.out[round % COUNT];
    }
    printf("%ld\n", total);
    return 0;
}
