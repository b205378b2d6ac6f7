// kernel_half read|fault SECONDS: half of the CPU time computing, and half in read or in page faults.
#include "common.h"
#include <sys/mman.h>

static char buffer[1 << 20];

NOINLINE void compute(double duration) { BURN(duration); }

NOINLINE void read_input(int fd, double duration) {
    for (double end = cpu_seconds() + duration; cpu_seconds() < end;)
        for (int count = 0; count < 10; count++)
            CHECK(read(fd, buffer, sizeof buffer) == sizeof buffer);
}

NOINLINE void touch_pages(double duration) {
    enum { SIZE = 1 << 20 };
    for (double end = cpu_seconds() + duration; cpu_seconds() < end;) {
        volatile char *pages = mmap(NULL, SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int offset = 0; offset < SIZE; offset += 4096)
            pages[offset] = 1;
        munmap((void *)pages, SIZE);
    }
}

int main(int argc, char **argv) {
    int fd = open("/dev/zero", O_RDONLY);
    CHECK(argc > 1 && fd >= 0);
    double turn = argument(argc, argv, 2, 1) / 40;
    for (int round = 0; round < 20; round++) {
        compute(turn);
        strcmp(argv[1], "read") ? touch_pages(turn) : read_input(fd, turn);
    }
    return 0;
}
