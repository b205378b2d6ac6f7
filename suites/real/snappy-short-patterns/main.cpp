#include <snappy.h>

#include <cstdio>
#include <string>

#include "../common/random.h"

int main() {
    std::string image, packed;
    while (image.size() < 100000) {
        const uint64_t colour = next_random();
        for (int pixel = 0; pixel < 20; pixel++) image.append(reinterpret_cast<const char *>(&colour), 3);
    }
    snappy::Compress(image.data(), image.size(), &packed);
    std::string unpacked(image.size(), 0);
    int good = 0;
    for (int round = 0; round < 25000; round++)
        good += snappy::RawUncompress(packed.data(), packed.size(), &unpacked[0]);
    std::printf("%d %d\n", good, unpacked == image);
}
