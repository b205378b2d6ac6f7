// Calibrates blocks of strain gauge counts through a configurable chain of stages.
// Build: g++ -O3 -g -march=haswell gauge_pipeline.cpp -o gauge_pipeline
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <vector>

constexpr int kBlocks = 130000;
using Block = std::vector<int>;

struct Stage {
    virtual ~Stage() = default;
    virtual int apply(int count) const = 0;
};

struct Tare : Stage {
    int zero;
    explicit Tare(int z) : zero(z) {}
    int apply(int count) const override { return count - zero; }
};

struct Gain : Stage {
    int q8;
    explicit Gain(int g) : q8(g) {}
    int apply(int count) const override { return count * q8 >> 8; }
};

struct Limit : Stage {
    int bound;
    explicit Limit(int b) : bound(b) {}
    int apply(int count) const override { return std::min(std::max(count, -bound), bound); }
};

void calibrate(const std::vector<std::unique_ptr<Stage>>& chain, Block& block) {
    for (const auto& stage : chain)
        for (int& count : block)
            count = stage->apply(count);
}

void acquire(Block& block, std::uint32_t tick) {
    for (int& count : block) {
        tick += 0x9e3779b9u;
        count = static_cast<int>(tick >> 18);
    }
}

int main() {
    std::vector<std::unique_ptr<Stage>> chain;
    chain.push_back(std::make_unique<Tare>(8100));
    chain.push_back(std::make_unique<Gain>(301));
    chain.push_back(std::make_unique<Limit>(9000));
    chain.push_back(std::make_unique<Gain>(97));

    Block block(2048);
    std::uint32_t sum = 0;
    for (int b = 0; b < kBlocks; ++b) {
        acquire(block, b * 7919u);
        calibrate(chain, block);
        for (int count : block) sum += count;
    }
    std::printf("%08x\n", sum);
}
