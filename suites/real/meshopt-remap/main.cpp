#include <meshoptimizer.h>

#include <cstdio>
#include <vector>

int main() {
    const unsigned count = 20000;
    std::vector<float> uvs(2 * count), remapped(2 * count);
    std::vector<unsigned> remap(count);
    for (unsigned i = 0; i < count; i++) uvs[2 * i] = i, remap[i] = i ^ 5;
    double sum = 0;
    for (unsigned round = 0; round < count; round++) {
        meshopt_remapVertexBuffer(remapped.data(), uvs.data(), count, sizeof(float[2]), remap.data());
        sum += remapped[2 * round];
    }
    std::printf("%.0f\n", sum);
}
