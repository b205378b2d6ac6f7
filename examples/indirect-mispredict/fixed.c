// Sorted by kind, the shapes call the same function many times in a row.
// Build: cc -O2 -g fixed.c -o fixed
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

static int by_kind(const void *a, const void *b) {
    return ((const struct shape *)a)->kind - ((const struct shape *)b)->kind;
}

__attribute__((noinline)) long total_area(const struct shape *shape, int count, int margin) {
    long total = 0;
    for (int i = 0; i < count; i++)
        total += area_of[shape[i].kind](shape[i].size + margin);
    return total;
}

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        shapes[i].kind = rand() % 4;
        shapes[i].size = rand() % 100;
    }
    qsort(shapes, COUNT, sizeof *shapes, by_kind);

    long total = 0;
    for (int margin = 0; margin < ROUNDS; margin++)
        total += total_area(shapes, COUNT, margin);
    printf("%ld\n", total);
    return 0;
}
