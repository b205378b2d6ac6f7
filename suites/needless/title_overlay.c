// Fades a title card over the luma plane of a video.
// Build: cc -O2 -g -march=haswell title_overlay.c -o title_overlay
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define FRAMES 40000

struct plane {
    int width, height;
    uint8_t *pixels;
};

static struct plane make_plane(int width, int height, unsigned pattern) {
    struct plane p = {width, height, malloc((size_t)width * height)};
    if (!p.pixels)
        exit(1);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            p.pixels[y * width + x] = (uint8_t)(x * pattern ^ y * 3);
    return p;
}

void blend_row(uint8_t *out, const uint8_t *under, const uint8_t *over, int n, uint8_t alpha) {
    for (int x = 0; x < n; x++)
        out[x] = (uint8_t)((over[x] * alpha + under[x] * (255 - alpha) + 128) >> 8);
}

void compose(struct plane *out, const struct plane *video, const struct plane *title, int t) {
    int pan = t % (video->width - out->width);
    for (int y = 0; y < out->height; y++)
        blend_row(out->pixels + y * out->width, video->pixels + y * video->width + pan,
                  title->pixels + y * title->width, out->width, (uint8_t)t);
}

int main(void) {
    struct plane video = make_plane(851, 120, 5);
    struct plane title = make_plane(640, 120, 11);
    struct plane out = make_plane(640, 120, 0);
    uint32_t sum = 0;
    for (int t = 0; t < FRAMES; t++) {
        compose(&out, &video, &title, t);
        for (int i = t % 61; i < out.width * out.height; i += 1009)
            sum = sum * 31 + out.pixels[i];
    }
    printf("%08x\n", sum);
    free(video.pixels);
    free(title.pixels);
    free(out.pixels);
    return 0;
}
