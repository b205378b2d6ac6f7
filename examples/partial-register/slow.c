// CVTSI2SS writes only part of its register, so it waits for the register's last value. At -Os,
// GCC does not clear the register first, and independent samples form one chain.
// Build: cc -Os -g slow.c -o slow
#include <stdio.h>

enum { COUNT = 2000, ROUNDS = 170000 };

static int raw[COUNT];
static float volts[COUNT];

__attribute__((noinline)) void calibrate(float *out, const int *in, int count, float bias,
                                         float gain, float offset) {
    for (int i = 0; i < count; i++)
        out[i] = ((float)in[i] - bias) * gain + offset; // <- slow here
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
