// Spends its time in the kernel, under a frame with a buffer of which it touches only the start.
#include "common.h"

static char zeros[4 << 20];

NOINLINE void read_zeros(int fd) {
    volatile char buffer[32 << 10];
    buffer[0] = 0;
    while (cpu_seconds() < 0.5) CHECK(read(fd, zeros, sizeof zeros) > buffer[0]);
}

int main(void) {
    read_zeros(open("/dev/zero", O_RDONLY));
    STAY_ON_STACK();
    return 0;
}
