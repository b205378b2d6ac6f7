// The channels lie exactly 4096 bytes apart, so the 32 lines in use compete for one cache set.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>

enum { CHANNELS = 32, SAMPLES = 1024, ROUNDS = 11000 };

static int tracks[CHANNELS][SAMPLES];

__attribute__((noinline)) int mix_sample(int sample, int channels) {
    int sum = 0;
    for (int channel = 0; channel < channels; channel++)
        sum += tracks[channel][sample]; // <- slow here
    return sum;
}

int main(void) {
    for (int channel = 0; channel < CHANNELS; channel++)
        for (int sample = 0; sample < SAMPLES; sample++)
            tracks[channel][sample] = channel * sample % 251;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        tracks[0][round % SAMPLES]++;
        for (int sample = 0; sample < SAMPLES; sample++)
            total += mix_sample(sample, CHANNELS);
    }
    printf("%ld\n", total);
    return 0;
}
