// At -O3 the compiler blends four samples with each instruction.
// Build: cc -O3 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 1536, ROUNDS = 1100000 };

static float voice[COUNT], music[COUNT], output[COUNT];

__attribute__((noinline)) void blend(float *restrict out, const float *a, const float *b,
                                     int count, float share) {
    for (int i = 0; i < count; i++)
        out[i] = a[i] * share + b[i] * (1 - share);
}

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        voice[i] = i % 17;
        music[i] = i % 29;
    }

    double total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        blend(output, voice, music, COUNT, (float)round / ROUNDS);
        total += output[round % COUNT];
    }
    printf("%.1f\n", total);
    return 0;
}
