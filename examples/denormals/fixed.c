// The CPU is told to treat denormal numbers as zero.
// Build: cc -O2 -g -falign-loops=64 fixed.c -o fixed
#include <pmmintrin.h>
#include <stdio.h>

enum { TAPS = 1024, ROUNDS = 400000 };

static float echo[TAPS];

__attribute__((noinline)) void fade(float feedback) {
    for (int i = 0; i < TAPS; i++)
        echo[i] *= feedback;
}

int main(void) {
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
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
