// An echo fades into denormal numbers and never reaches zero, so every multiply works on them.
// Build: cc -O2 -g -falign-loops=64 slow.c -o slow
#include <stdio.h>

enum { TAPS = 1024, ROUNDS = 400000 };

static float echo[TAPS];

__attribute__((noinline)) void fade(float feedback) {
    for (int i = 0; i < TAPS; i++)
        echo[i] *= feedback; // <- slow here
}

int main(void) {
    for (int i = 0; i < TAPS; i++)
        echo[i] = 1 + i % 7;

    double loudness = 0;
    for (int round = 0; round < ROUNDS; round++) {
        fade(0.9f);
        loudness += echo[round % TAPS];
    }
    printf("%.3f\n", loudness);
    return 0;
}
