// A square mesh of gentle hills, with its triangles in rows.
#pragma once
#include <cmath>
#include <vector>

struct Grid {
    std::vector<float> positions;
    std::vector<unsigned> indices;

    explicit Grid(unsigned side) {
        for (unsigned y = 0; y <= side; y++)
            for (unsigned x = 0; x <= side; x++) {
                positions.insert(positions.end(), {float(x), float(y), std::sin(0.3f * x + 0.2f * y)});
                unsigned above = y * (side + 1) + x, below = above + side + 1;
                if (x < side && y < side)
                    indices.insert(indices.end(), {above, above + 1, below, below, above + 1, below + 1});
            }
    }

    size_t vertex_count() const { return positions.size() / 3; }
};
