#include <lz4.h>
#include <stdio.h>
#include <string.h>

#include "../common/random.h"

enum { SIZE = 1 << 17, RUN = 512 };

int main(void) {
    static char image[SIZE], packed[LZ4_COMPRESSBOUND(SIZE)], unpacked[SIZE];
    for (int i = 0; i < SIZE; i += RUN) memset(image + i, next_random() & 255, RUN);
    int length = LZ4_compress_default(image, packed, SIZE, sizeof packed);
    long total = 0;
    for (int round = 0; round < 60000; round++) total += LZ4_decompress_safe(packed, unpacked, length, SIZE);
    printf("%ld %d\n", total, memcmp(image, unpacked, SIZE));
}
