#include <stdio.h>
#include <zlib.h>

#include "../common/random.h"

int main(void) {
    static unsigned char data[1 << 17];
    for (size_t i = 0; i < sizeof data; i++) data[i] = next_random();
    uLong crc = 0;
    for (int round = 0; round < 12000; round++) crc = crc32(crc, data, sizeof data);
    printf("%lx\n", crc);
}
