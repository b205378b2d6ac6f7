#include <meshoptimizer.h>

#include <cstdio>

#include "../common/grid.h"

int main() {
    const Grid grid(600);
    const size_t part = 3 * 192, most = meshopt_buildMeshletsBound(part, 64, 64);
    std::vector<meshopt_Meshlet> meshlets(most);
    std::vector<unsigned> vertices(most * 64);
    std::vector<unsigned char> triangles(most * 64 * 3);
    size_t placed = 0;
    for (size_t start = 0; start < grid.indices.size(); start += part) {
        size_t count = meshopt_buildMeshlets(meshlets.data(), vertices.data(), triangles.data(),
                                             &grid.indices[start], part, grid.positions.data(),
                                             grid.vertex_count(), 12, 64, 64, 0);
        for (size_t i = 0; i < count; i++) placed += meshlets[i].triangle_count;
    }
    std::printf("%zu\n", placed);
}
