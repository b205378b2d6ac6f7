// Renders two-oscillator tones and exports each as a PCM clip in memory.
// Build: cc -O2 -g tone_export.c -o tone_export
#include <stdint.h>
#include <stdio.h>

enum { RATE = 48000, SAMPLES = 48000, CLIPS = 2400 };

struct clip_header {
    char magic[4];
    uint32_t rate, samples;
};

static int16_t pcm[SAMPLES];
static unsigned char image[sizeof(struct clip_header) + sizeof pcm + 1];

static void render(uint32_t pitch) {
    uint32_t a = 0, b = 0;
    for (int i = 0; i < SAMPLES; i++) {
        a += pitch * 89478u;
        b += pitch * 134217u;
        pcm[i] = (int16_t)(((int32_t)a >> 18) + ((int32_t)b >> 19));
    }
}

static int export_clip(FILE *out, const int16_t *samples, uint32_t count) {
    struct clip_header header = {{'C', 'L', 'I', 'P'}, RATE, count};
    if (fwrite(&header, sizeof header, 1, out) != 1)
        return -1;
    for (uint32_t i = 0; i < count; i++)
        fwrite(&samples[i], sizeof samples[i], 1, out);
    return ferror(out) ? -1 : 0;
}

int main(void) {
    uint32_t sum = 0;
    for (uint32_t clip = 0; clip < CLIPS; clip++) {
        render(110 + clip);
        FILE *out = fmemopen(image, sizeof image, "wb");
        if (!out || export_clip(out, pcm, SAMPLES) || fclose(out)) {
            perror("export");
            return 1;
        }
        for (size_t i = 0; i < sizeof image; i += 97)
            sum = sum * 33 + image[i];
    }
    printf("%08x\n", sum);
    return 0;
}
