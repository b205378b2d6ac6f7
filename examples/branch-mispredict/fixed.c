// The filter stores every reading and advances by the result of the test: there is no branch.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 200000, ROUNDS = 1400 };

static int readings[COUNT], selected[COUNT];

__attribute__((noinline)) int keep_below(int *out, const int *in, int count, int limit) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        out[kept] = in[i];
        kept += in[i] < limit;
    }
    return kept;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        readings[i] = rand() % 1000;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int kept = keep_below(selected, readings, COUNT, 450 + round % 100);
        total += kept + selected[kept / 2];
    }
    printf("%ld\n", total);
    return 0;
}
