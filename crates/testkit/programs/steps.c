// steps MILLIONS: a fixed amount of work, however long that takes.
#include "common.h"

int main(int argc, char **argv) {
    unsigned long steps = argument(argc, argv, 1, 10) * 1e6;
    WORK(steps);
    return 0;
}
