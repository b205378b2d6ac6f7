// The scale is applied once to the total, which leaves one multiply for each tile.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 1024, ROUNDS = 1200000 };

struct tile {
    long width, height;
};

static struct tile tiles[COUNT];

__attribute__((noinline)) long scaled_area(const struct tile *tile, int count, long across,
                                           long down) {
    long area = 0;
    for (int i = 0; i < count; i++)
        area += tile[i].width * tile[i].height;
    return area * across * down;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        tiles[i] = (struct tile){1 + i % 13, 1 + i % 7};

    long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += scaled_area(tiles, COUNT, 1 + round % 5, 1 + round % 3);
    printf("%ld\n", total);
    return 0;
}
