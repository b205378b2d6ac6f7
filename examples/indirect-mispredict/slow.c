// Shapes of four kinds come in random order, so the target of each call cannot be predicted.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 50000, ROUNDS = 2500 };

struct shape {
    int kind, size;
};

static long square(long size) { return size * size; }
static long triangle(long size) { return size * size * 111 >> 8; }
static long circle(long size) { return size * size * 201 >> 8; }
static long hexagon(long size) { return size * size * 665 >> 8; }

static long (*const area_of[])(long) = {square, triangle, circle, hexagon};
static struct shape shapes[COUNT];

__attribute__((noinline)) long total_area(const struct shape *shape, int count, int margin) {
    long total = 0;
    for (int i = 0; i < count; i++)
        total += area_of[shape[i].kind](shape[i].size + margin); // <- slow here
    return total;
}

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        shapes[i].kind = rand() % 4;
        shapes[i].size = rand() % 100;
    }

    long total = 0;
    for (int margin = 0; margin < ROUNDS; margin++)
        total += total_area(shapes, COUNT, margin);
    printf("%ld\n", total);
    return 0;
}
