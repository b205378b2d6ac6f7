// A filter keeps about half of some random readings, so its branch cannot be predicted.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 200000, ROUNDS = 1400 };

static int readings[COUNT], selected[COUNT];

__attribute__((noinline)) int keep_below(int *out, const int *in, int count, int limit) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (in[i] < limit) // <- slow here
            out[kept++] = in[i]; // <- slow here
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
