// Computes the P and Q parity blocks of RAID-6 stripes as their data is rewritten.
// Build: g++ -O3 -g -march=haswell parity_stripe.cpp -o parity_stripe
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <vector>

using Bytes = std::vector<std::uint8_t>;

constexpr int kDisks = 8;
constexpr int kStripes = 60000;

class Parity {
public:
    explicit Parity(std::size_t size) : p_(size), q_(size) {}

    void start(const Bytes& block) {
        p_ = block;
        q_ = block;
    }

    void absorb(const Bytes& block) {
        for (std::size_t i = 0; i < block.size(); ++i) {
            std::uint8_t carry = static_cast<std::int8_t>(q_[i]) >> 7;
            q_[i] = static_cast<std::uint8_t>(q_[i] << 1) ^ (carry & 0x1d) ^ block[i];
            p_[i] ^= block[i];
        }
    }

    unsigned probe(std::size_t at) const { return p_[at % p_.size()] << 8 | q_[at % q_.size()]; }

private:
    Bytes p_, q_;
};

void encode(Parity& parity, const std::vector<Bytes>& disks) {
    parity.start(disks.front());
    for (std::size_t d = 1; d < disks.size(); ++d) parity.absorb(disks[d]);
}

void rewrite(Bytes& block, unsigned version) {
    std::uint8_t value = version >> 3, step = version >> 6 | 1;
    for (auto& byte : block) byte = value += step;
}

int main() {
    const std::size_t size = 3584;
    std::vector<Bytes> disks(kDisks, Bytes(size));
    Parity parity(size);
    std::uint32_t sum = 0;
    for (int stripe = 0; stripe < kStripes; ++stripe) {
        for (int d = 0; d < kDisks; ++d) rewrite(disks[d], stripe * 41u + d * 977u);
        encode(parity, disks);
        sum = sum * 31 + parity.probe(stripe);
    }
    std::printf("%08x\n", sum);
}
