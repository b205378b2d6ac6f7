// three_to_one STEPS PAGES: two loops whose work is as 3 to 1, and then two functions that fault in pages as 3 to 1.
#include <sys/mman.h>

#include "common.h"

NOINLINE void three_parts(long steps) { WORK(3 * steps); }

NOINLINE void one_part(long steps) { WORK(steps); }

#define TOUCH(pages)                                                                                  \
    long size = (pages) * getpagesize();                                                              \
    volatile char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
    madvise((void *)start, size, MADV_NOHUGEPAGE);                                                    \
    for (long offset = 0; offset < size; offset += getpagesize()) start[offset] = 1

NOINLINE void touch_many(long pages) { TOUCH(3 * pages); }

NOINLINE void touch_few(long pages) { TOUCH(pages); }

int main(int argc, char **argv) {
    three_parts(argument(argc, argv, 1, 1e8));
    one_part(argument(argc, argv, 1, 1e8));
    touch_many(argument(argc, argv, 2, 1));
    touch_few(argument(argc, argv, 2, 1));
    return 0;
}
