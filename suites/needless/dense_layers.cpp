// Scores batches of feature vectors with a small fully connected network.
// Build: g++ -O3 -g -march=haswell -fno-loop-unroll-and-jam dense_layers.cpp -o dense_layers
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>

constexpr int kWidth = 64;
constexpr unsigned kRequests = 9000000;

struct alignas(64) Vector : std::array<float, kWidth> {};

static float noise(std::uint32_t n) {
    n *= 0x9e3779b1u;
    n ^= n >> 15;
    return static_cast<float>(static_cast<std::int32_t>(n * 0x85ebca6bu)) * 0x1p-31f;
}

class Layer {
public:
    explicit Layer(std::uint32_t seed) {
        for (auto& column : weights_)
            for (float& w : column) w = 0.2f * noise(seed++);
        for (float& b : bias_) b = 0.1f * noise(seed++);
    }

    Vector forward(const Vector& in) const {
        float sums[kWidth];
        for (int o = 0; o < kWidth; ++o) sums[o] = bias_[o];
        for (int i = 0; i < kWidth; ++i)
            for (int o = 0; o < kWidth; ++o) sums[o] += in[i] * weights_[i][o];
        Vector out;
        for (int o = 0; o < kWidth; ++o) out[o] = sums[o] > 0.0f ? sums[o] : 0.0f;
        return out;
    }

private:
    std::array<Vector, kWidth> weights_;
    Vector bias_;
};

int main() {
    static const Layer hidden(1), head(100000);
    Vector features, peak{};
    for (unsigned request = 0; request < kRequests; ++request) {
        for (int i = 0; i < kWidth; ++i) features[i] = noise(request * kWidth + i);
        const Vector scores = head.forward(hidden.forward(features));
        for (int i = 0; i < kWidth; ++i) peak[i] = std::max(peak[i], scores[i]);
    }
    double sum = 0;
    for (float v : peak) sum += v;
    std::printf("%.3f\n", sum);
}
