// Denoises a thermal camera with a five-frame median and counts the pixels that differ from the background.
// Build: cc -O3 -march=x86-64-v3 -g thermal_denoise.c -o thermal_denoise
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 64, HEIGHT = 60, PIXELS = WIDTH * HEIGHT, HISTORY = 5 };
enum { FRAMES = 5600000 };

struct camera {
    _Alignas(64) uint8_t history[HISTORY][PIXELS];
    uint8_t background[PIXELS];
};

static inline uint8_t lesser(uint8_t a, uint8_t b) {
    return a < b ? a : b;
}

static inline uint8_t greater(uint8_t a, uint8_t b) {
    return a > b ? a : b;
}

static inline uint8_t median5(uint8_t a, uint8_t b, uint8_t c, uint8_t d, uint8_t e) {
    uint8_t f = greater(lesser(a, b), lesser(c, d)), g = lesser(greater(a, b), greater(c, d));
    return greater(lesser(f, g), lesser(greater(f, g), e));
}

__attribute__((noinline)) unsigned process_frame(struct camera *cam, uint8_t threshold) {
    uint8_t changed[WIDTH] = {0};
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            int i = y * WIDTH + x;
            uint8_t now = median5(cam->history[0][i], cam->history[1][i], cam->history[2][i],
                                  cam->history[3][i], cam->history[4][i]);
            uint8_t before = cam->background[i];
            uint8_t difference = greater(now, before) - lesser(now, before);
            changed[x] += difference >= threshold;
            cam->background[i] = (now + before + 1) >> 1;
        }
    }
    unsigned total = 0;
    for (int x = 0; x < WIDTH; x++)
        total += changed[x];
    return total;
}

int main(void) {
    static struct camera cam;
    srand(13);
    for (int h = 0; h < HISTORY; h++)
        for (int i = 0; i < PIXELS; i++)
            cam.history[h][i] = 60 + i / WIDTH + rand() % 32;

    uint64_t checksum = 0;
    for (unsigned f = 0; f < FRAMES; f++) {
        cam.history[f % HISTORY][f / HISTORY % PIXELS] = f / 97;
        checksum = checksum * 31 + process_frame(&cam, 2 + f % 4);
    }
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
