// Faults memory in, then computes, then writes with fsync, each for `phases SECONDS`.
#include "common.h"
#include <sys/mman.h>

enum { REGION_BYTES = 128 << 20, PAGE = 4096, RECORD_BYTES = 64 << 10, FILE_RECORDS = 1024 };

#define FOR_SECONDS(duration) for (double until = seconds(CLOCK_MONOTONIC) + (duration); seconds(CLOCK_MONOTONIC) < until;)

NOINLINE void touch(double duration) {
    FOR_SECONDS(duration) {
        volatile char *region = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(region != MAP_FAILED);
        madvise((void *)region, REGION_BYTES, MADV_NOHUGEPAGE);
        for (long offset = 0; offset < REGION_BYTES; offset += PAGE) region[offset] = 1;
        munmap((void *)region, REGION_BYTES);
    }
}

// Each step needs the one before it.
NOINLINE void compute(double duration) { FOR_SECONDS(duration) WORK(2000000); }

NOINLINE void save(double duration) {
    static char record[RECORD_BYTES] = {1};
    int file = open("phases.log", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    long count = 0;
    FOR_SECONDS(duration) CHECK(pwrite(file, record, sizeof record, count++ % FILE_RECORDS * RECORD_BYTES) > 0 && !fsync(file));
    unlink("phases.log");
}

int main(int argc, char **argv) {
    double duration = argument(argc, argv, 1, 1);
    touch(duration);
    compute(duration);
    save(duration);
}
