#include <meshoptimizer.h>

#include <algorithm>
#include <cstdio>

#include "../common/grid.h"

int main() {
    const Grid grid(400);
    const std::vector<unsigned> sizes(grid.indices.size() / 48, 48);
    std::vector<unsigned> owners(sizes.size(), ~0u);
    size_t count = meshopt_partitionClusters(owners.data(), grid.indices.data(), grid.indices.size(),
                                             sizes.data(), sizes.size(), nullptr, grid.vertex_count(), 0, 256);
    // The releases may choose different partitions, so only what was placed is compared.
    auto is_placed = [&](unsigned owner) { return owner < count; };
    std::printf("%td\n", std::count_if(owners.begin(), owners.end(), is_placed));
}
