#include <util/crc32c.h>

#include <cstdio>

#include "../common/random.h"

int main() {
    static char block[4096];
    for (char &byte : block) byte = next_random();
    uint32_t crc = 0;
    for (int round = 0; round < 400000; round++) crc = leveldb::crc32c::Extend(crc, block, sizeof block);
    std::printf("%x\n", crc);
}
