#include <stdio.h>
#include <zlib.h>

#include "../common/random.h"

int main(void) {
    uLong crc = 0;
    for (int block = 0; block < 140000; block++)
        crc = crc32_combine(crc, next_random() >> 32, 100000 + next_random() % 30000);
    printf("%lx\n", crc);
}
