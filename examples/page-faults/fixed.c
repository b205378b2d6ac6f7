// One buffer serves for all the frames, so its pages fault only once.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { PIXELS = 1 << 18, BYTES = PIXELS * sizeof(uint32_t), FRAMES = 1700 };

static uint32_t *new_frame(void) {
    void *frame = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return frame == MAP_FAILED ? NULL : frame;
}

__attribute__((noinline)) void draw(uint32_t *frame, uint32_t time) {
    for (uint32_t i = 0; i < PIXELS; i++)
        frame[i] = (i + time) * (i >> 9);
}

int main(void) {
    unsigned long total = 0;
    uint32_t *frame = new_frame();
    if (!frame)
        return 1;
    for (uint32_t time = 0; time < FRAMES; time++) {
        draw(frame, time);
        total += frame[time * 100];
    }
    munmap(frame, BYTES);
    printf("%lu\n", total);
    return 0;
}
