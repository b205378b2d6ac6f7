// At -O2, GCC clears the register before each CVTSI2SS, so the samples overlap.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 2000, ROUNDS = 170000 };

static int raw[COUNT];
static float volts[COUNT];

__attribute__((noinline)) void calibrate(float *out, const int *in, int count, float bias,
                                         float gain, float offset) {
    for (int i = 0; i < count; i++)
        out[i] = ((float)in[i] - bias) * gain + offset;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        raw[i] = i * 37 % 4096;

    double total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        calibrate(volts, raw, COUNT - round % 2, 2048, 0.001f, round);
        total += volts[round % COUNT];
    }
    printf("%.1f\n", total);
    return 0;
}
