// Mixes sixteen looping 16-bit tracks, each with its own fader, into one output.
// Build: cc -O2 -g mixdown.c -o mixdown
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRACKS = 16, LOOP = 8000, BLOCK = 2000 };
enum { BLOCKS = 66000 };

struct track {
    int16_t *samples;
    int16_t gain;
};

static void synthesize(struct track *t, int pitch) {
    t->samples = malloc(LOOP * sizeof *t->samples);
    if (!t->samples)
        exit(1);
    for (int i = 0; i < LOOP; i++)
        t->samples[i] = (i * pitch) % 16000 - 8000 + rand() % 200;
    t->gain = 0;
}

__attribute__((noinline)) void add_track(int32_t *bus, const int16_t *samples, int16_t gain, size_t n) {
    for (size_t i = 0; i < n; i++)
        bus[i] += (samples[i] * gain) >> 8;
}

int main(void) {
    struct track tracks[TRACKS];
    static int32_t bus[BLOCK];
    srand(5);
    for (int t = 0; t < TRACKS; t++)
        synthesize(&tracks[t], 110 + 55 * t);

    uint64_t checksum = 0;
    for (int block = 0; block < BLOCKS; block++) {
        size_t position = (size_t)block * BLOCK % LOOP;
        memset(bus, 0, sizeof bus);
        for (int t = 0; t < TRACKS; t++) {
            tracks[t].gain = (block / 8 + 17 * t) % 256;
            add_track(bus, tracks[t].samples + position, tracks[t].gain, BLOCK);
        }
        checksum = checksum * 31 + (uint32_t)bus[block % BLOCK];
    }
    printf("%llu\n", (unsigned long long)checksum);
    for (int t = 0; t < TRACKS; t++)
        free(tracks[t].samples);
    return 0;
}
