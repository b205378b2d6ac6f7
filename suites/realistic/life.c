// Runs Conway's Game of Life on a bounded board and counts the survivors.
// Build: cc -O3 -march=x86-64-v3 -g life.c -o life
#include <stdint.h>
#include <stdio.h>

enum { STRIPS = 6, HEIGHT = 240 };
enum { GENERATIONS = 780000 };

// A word holds 64 neighbouring cells of one row; the board has a dead border.
typedef uint64_t board[STRIPS + 2][HEIGHT + 2];

struct pair {
    uint64_t low, high;
};

static inline struct pair add3(uint64_t a, uint64_t b, uint64_t c) {
    return (struct pair){a ^ b ^ c, (a & b) | (c & (a ^ b))};
}

static inline struct pair row_sum(board b, int s, int y) {
    uint64_t cells = b[s][y];
    return add3(cells << 1 | b[s - 1][y] >> 63, cells, cells >> 1 | b[s + 1][y] << 63);
}

__attribute__((noinline)) void step(uint64_t (*restrict now)[HEIGHT + 2],
                                    uint64_t (*restrict next)[HEIGHT + 2]) {
    for (int s = 1; s <= STRIPS; s++) {
        for (int y = 1; y <= HEIGHT; y++) {
            struct pair up = row_sum(now, s, y - 1), mid = row_sum(now, s, y), down = row_sum(now, s, y + 1);
            struct pair ones = add3(up.low, mid.low, down.low), twos = add3(up.high, mid.high, down.high);
            uint64_t two = ones.high ^ twos.low, four = twos.high ^ (ones.high & twos.low);
            next[s][y] = (ones.low & two & ~four) | (now[s][y] & ~ones.low & ~two & four);
        }
    }
}

int main(void) {
    static board boards[2];
    uint64_t seed = 42, checksum = 0;
    for (int s = 1; s <= STRIPS; s++) {
        for (int y = 1; y <= HEIGHT; y++) {
            seed = seed * 6364136223846793005u + 1442695040888963407u;
            boards[0][s][y] = seed ^ seed >> 29;
        }
    }
    for (int g = 0; g < GENERATIONS; g++)
        step(boards[g & 1], boards[~g & 1]);
    for (int s = 1; s <= STRIPS; s++)
        for (int y = 1; y <= HEIGHT; y++)
            checksum += __builtin_popcountll(boards[GENERATIONS & 1][s][y]);
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
