// Scores short DNA reads against a probe by local alignment, 64 reads at a time.
// Build: g++ -O3 -g -march=haswell read_aligner.cpp -o read_aligner
#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>

constexpr int kLanes = 64;
constexpr int kLength = 96;
constexpr unsigned kBatches = 85000;

using Score = std::int16_t;
struct alignas(64) Lanes : std::array<Score, kLanes> {};
using Reads = std::array<Lanes, kLength>;
using Probe = std::array<Score, kLength>;

static Score base_at(std::uint32_t position) {
    position *= 0x9e3779b1u;
    position ^= position >> 16;
    return static_cast<Score>(position * 0x85ebca6bu >> 30);
}

static Lanes align(const Reads& reads, const Probe& probe) {
    std::array<Lanes, kLength> above{};
    Lanes best{};
    for (const Score base : probe) {
        Lanes diagonal{}, left{};
        for (int j = 0; j < kLength; ++j) {
            for (int k = 0; k < kLanes; ++k) {
                const Score up = above[j][k];
                const Score paired = diagonal[k] + (reads[j][k] == base ? 2 : -1);
                const Score gapped = std::max(up, left[k]) - 2;
                const Score cell = std::max(std::max(paired, gapped), Score{0});
                diagonal[k] = up;
                above[j][k] = left[k] = cell;
                best[k] = std::max(best[k], cell);
            }
        }
    }
    return best;
}

int main() {
    Probe probe;
    for (int i = 0; i < kLength; ++i) probe[i] = base_at(~i);
    static Reads reads;
    std::uint64_t total = 0;
    for (unsigned batch = 0; batch < kBatches; ++batch) {
        for (int j = 0; j < kLength; ++j)
            for (int k = 0; k < kLanes; ++k) reads[j][k] = base_at((batch * kLength + j) * kLanes + k);
        for (Score s : align(reads, probe)) total += s;
    }
    std::cout << total << '\n';
}
