// The same source, built with -O2.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { SIDE = 64, ROUNDS = 62000 };

static int image[SIDE][SIDE], edges[SIDE][SIDE];

__attribute__((noinline)) void find_edges(int out[][SIDE], int in[][SIDE], int side) {
    for (int y = 1; y < side - 1; y++)
        for (int x = 1; x < side - 1; x++)
            out[y][x] = in[y - 1][x] + in[y + 1][x] - in[y][x - 1] - in[y][x + 1];
}

int main(void) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            image[y][x] = x * y * y % 256;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        image[round % SIDE][round % 61]++;
        find_edges(edges, image, SIDE);
        total += edges[round % SIDE][round % 59];
    }
    printf("%ld\n", total);
    return 0;
}
