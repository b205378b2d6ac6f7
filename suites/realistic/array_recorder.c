// Turns the per-microphone buffers of a microphone array into calibrated multichannel frames.
// Build: cc -O2 -g array_recorder.c -o array_recorder
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MICS = 32, PERIOD = 1024 };
enum { PERIODS = 16000 };

struct recorder {
    int32_t input[MICS][PERIOD];
    int32_t offset[MICS];
    int mics;
};

static void calibrate(struct recorder *rec) {
    for (int m = 0; m < rec->mics; m++) {
        int64_t sum = 0;
        for (int i = 0; i < PERIOD; i++)
            sum += rec->input[m][i];
        rec->offset[m] = sum / PERIOD;
    }
}

__attribute__((noinline)) void build_frames(const struct recorder *rec, int16_t *out, int frames) {
    for (int i = 0; i < frames; i++)
        for (int m = 0; m < rec->mics; m++)
            *out++ = (rec->input[m][i] - rec->offset[m]) >> 8;
}

int main(void) {
    struct recorder *rec = malloc(sizeof *rec);
    int16_t *frames = malloc(MICS * PERIOD * sizeof *frames);
    if (!rec || !frames)
        return 1;
    srand(9);
    rec->mics = MICS;
    for (int m = 0; m < MICS; m++)
        for (int i = 0; i < PERIOD; i++)
            rec->input[m][i] = rand() % (1 << 22) + 1000 * m;
    calibrate(rec);

    uint64_t checksum = 0;
    for (int p = 0; p < PERIODS; p++) {
        rec->input[p % MICS][p % PERIOD] = rand() % (1 << 22);
        build_frames(rec, frames, PERIOD);
        checksum = checksum * 31 + (uint16_t)frames[rand() % (MICS * PERIOD)];
    }
    printf("%llu\n", (unsigned long long)checksum);
    free(frames);
    free(rec);
    return 0;
}
