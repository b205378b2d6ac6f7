// Runs batches of feature vectors through a small multilayer perceptron.
// Build: c++ -O3 -march=x86-64-v3 -g -std=c++17 perceptron.cpp -o perceptron
#include <immintrin.h>

#include <cstdio>
#include <random>
#include <vector>

constexpr int kBatches = 115000;
constexpr int kRows = 48, kWidth = 48, kLayers = 4;

struct alignas(64) Matrix {
    float at[kRows][kWidth];
};

[[gnu::noinline]] void forward(const Matrix &in, const Matrix &weights, Matrix &out) {
    for (int row = 0; row < kRows; row += 4) {
        for (int col = 0; col < kWidth; col += 24) {
            __m256 sum[4][3];
            for (auto &line : sum)
                for (__m256 &s : line)
                    s = _mm256_set1_ps(0.1f);
            for (int k = 0; k < kWidth; k++) {
                const float *w = &weights.at[k][col];
                for (int r = 0; r < 4; r++) {
                    __m256 x = _mm256_set1_ps(in.at[row + r][k]);
                    for (int c = 0; c < 3; c++)
                        sum[r][c] = _mm256_fmadd_ps(x, _mm256_load_ps(w + 8 * c), sum[r][c]);
                }
            }
            for (int r = 0; r < 4; r++)
                for (int c = 0; c < 3; c++)
                    _mm256_store_ps(&out.at[row + r][col + 8 * c],
                                    _mm256_max_ps(sum[r][c], _mm256_setzero_ps()));
        }
    }
}

int main() {
    std::mt19937 rng(16);
    std::uniform_real_distribution<float> value(-0.3f, 0.3f);
    std::vector<Matrix> weights(kLayers), activations(3);
    Matrix &features = activations[2];
    auto randomize = [&](Matrix &m) {
        for (auto &row : m.at)
            for (float &v : row)
                v = value(rng);
    };
    for (Matrix &m : weights)
        randomize(m);
    randomize(features);

    double total = 0;
    for (int b = 0; b < kBatches; b++) {
        features.at[b % kRows][rng() % kWidth] = value(rng);
        const Matrix *in = &features;
        for (int l = 0; l < kLayers; l++) {
            forward(*in, weights[l], activations[l & 1]);
            in = &activations[l & 1];
        }
        total += in->at[b % kRows][b / kRows % kWidth];
    }
    std::printf("%.2f\n", total);
}
