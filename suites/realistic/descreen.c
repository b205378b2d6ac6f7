// Removes scan-line banding from a 16-bit page scan with repeated passes of a binomial filter.
// Build: cc -O2 -g descreen.c -o descreen
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PASSES = 6 };

struct image {
    int width, height;
    uint16_t *pixels;
};

struct image image_new(int width, int height) {
    struct image im = {width, height, calloc((size_t)width * height, sizeof(uint16_t))};
    if (!im.pixels) {
        perror("calloc");
        exit(1);
    }
    return im;
}

void draw_page(struct image *im) {
    for (int y = 0; y < im->height; y++) {
        unsigned band = y % 6 < 3 ? 900 : 0;
        for (int x = 0; x < im->width; x++)
            im->pixels[(size_t)y * im->width + x] = ((x * 37 ^ y * 11) & 0x7fff) + band;
    }
}

__attribute__((noinline)) void smooth(const struct image *src, struct image *dst) {
    size_t w = src->width, h = src->height;
    const uint16_t *in = src->pixels;
    uint16_t *out = dst->pixels;
    for (size_t x = 0; x < w; x++) {
        for (size_t y = 1; y + 1 < h; y++) {
            unsigned sum = in[(y - 1) * w + x] + 2 * in[y * w + x] + in[(y + 1) * w + x];
            out[y * w + x] = (sum + 2) >> 2;
        }
    }
}

int main(void) {
    struct image page = image_new(2500, 7000), scratch = image_new(2500, 7000);
    draw_page(&page);
    for (int pass = 0; pass < PASSES; pass++) {
        smooth(&page, &scratch);
        struct image done = scratch;
        scratch = page;
        page = done;
    }
    uint64_t checksum = 0;
    for (size_t i = 0; i < (size_t)page.width * page.height; i += 17)
        checksum = checksum * 31 + page.pixels[i];
    printf("%llu\n", (unsigned long long)checksum);
    free(page.pixels);
    free(scratch.pixels);
    return 0;
}
