// Loops whose trips, branches, calls and strides are known exactly.
#include "common.h"

enum { ROWS = 4096, COLUMNS = 16 };
double matrix[ROWS][COLUMNS];
unsigned links[1 << 16];
static volatile unsigned sink;

NOINLINE double sum_column(void) {
    double sum = 0;
    for (int row = 0; row < ROWS; row++)
        sum += matrix[row][3];
    return sum;
}

NOINLINE void wander(void) {
    unsigned at = sink;
    for (int step = 0; step < 1000; step++)
        at = links[at];
    sink = at;
}

NOINLINE void common(void) { sink += 1; }
NOINLINE void rare(void) { sink += 2; }
static void (*volatile handlers[4])(void) = {common, common, common, rare};

NOINLINE void dispatch(void) {
    for (int turn = 0; turn < 400; turn++)
        handlers[turn % 4]();
    sink %= 1 << 16;
}

int main(void) {
    for (unsigned index = 0; index < 1 << 16; index++)
        links[index] = (index * 40505 + 1) % (1 << 16);
    double total = 0;
    for (double end = cpu_seconds() + 1; cpu_seconds() < end;)
        for (int round = 0; round < 1000; round++) {
            total += sum_column();
            wander();
            dispatch();
        }
    return total != 0;
}
