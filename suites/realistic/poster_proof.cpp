// Draws the ink layers of a large poster and blends them into one proof, where the darkest ink wins.
// Build: c++ -O2 -g -std=c++17 poster_proof.cpp -o poster_proof
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

constexpr int kLayers = 24;
constexpr size_t kWidth = 7000, kHeight = 5000;

using Bitmap = std::vector<uint8_t>;

struct Box {
    size_t x, y, width, height;
    uint8_t ink;
};

[[gnu::noinline]] Bitmap draw_layer(const std::vector<Box> &boxes) {
    Bitmap layer(kWidth * kHeight);
    for (const Box &box : boxes)
        for (size_t y = box.y; y < box.y + box.height; y++)
            std::fill_n(&layer[y * kWidth + box.x], box.width, box.ink);
    return layer;
}

[[gnu::noinline]] void blend(Bitmap &proof, const Bitmap &layer) {
    uint8_t *out = proof.data();
    const uint8_t *in = layer.data();
    for (size_t i = 0, n = proof.size(); i < n; i++)
        out[i] = std::max(out[i], in[i]);
}

int main() {
    std::mt19937 rng(10);
    Bitmap proof(kWidth * kHeight, 8);
    for (int l = 0; l < kLayers; l++) {
        std::vector<Box> boxes(12);
        for (Box &box : boxes)
            box = {rng() % (kWidth - 600), rng() % (kHeight - 200), rng() % 600, rng() % 200, uint8_t(rng())};
        Bitmap layer = draw_layer(boxes);
        blend(proof, layer);
    }
    uint64_t checksum = 0;
    for (size_t i = 0; i < proof.size(); i += 101)
        checksum = checksum * 31 + proof[i];
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
