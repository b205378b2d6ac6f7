// Scores sequencing reads against a reference with Smith-Waterman local alignment.
// Build: c++ -O3 -march=x86-64-v3 -g -std=c++17 read_align.cpp -o read_align
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

constexpr int kBatches = 3300;
constexpr int kReads = 64, kReadLength = 60, kReference = 2000;
constexpr int16_t kMatch = 2, kMismatch = -3, kGap = 4;

// One value for each read of a batch.
struct alignas(64) Column {
    int16_t of[kReads];
};

[[gnu::noinline]] Column align(const std::vector<int16_t> &reference, const Column *reads) {
    Column best{}, scores[2][kReadLength + 1] = {};
    for (size_t i = 0; i < reference.size(); i++) {
        const Column *before = scores[i & 1];
        Column *now = scores[~i & 1];
        Column above{};
        int16_t base = reference[i];
        for (int j = 0; j < kReadLength; j++) {
#pragma GCC ivdep
            for (int r = 0; r < kReads; r++) {
                int16_t paired = before[j].of[r] + (reads[j].of[r] == base ? kMatch : kMismatch);
                int16_t gapped = std::max(before[j + 1].of[r], above.of[r]) - kGap;
                int16_t score = std::max(std::max(paired, int16_t(0)), gapped);
                now[j + 1].of[r] = above.of[r] = score;
                best.of[r] = std::max(best.of[r], score);
            }
        }
    }
    return best;
}

int main() {
    std::mt19937 rng(18);
    std::vector<int16_t> reference(kReference);
    for (int16_t &base : reference)
        base = rng() % 4;

    std::vector<Column> reads(kReadLength);
    uint64_t checksum = 0;
    for (int b = 0; b < kBatches; b++) {
        for (int r = 0; r < kReads; r++) {
            size_t start = rng() % (kReference - kReadLength);
            for (int j = 0; j < kReadLength; j++)
                reads[j].of[r] = reference[start + j];
            reads[rng() % kReadLength].of[r] ^= 1;
        }
        for (int16_t score : align(reference, reads.data()).of)
            checksum = checksum * 31 + score;
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
