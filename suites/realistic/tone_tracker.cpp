// Finds the strongest pitch in each frame of a recording with a bank of Goertzel filters.
// Build: c++ -O3 -march=x86-64-v3 -g -std=c++17 tone_tracker.cpp -o tone_tracker
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

constexpr int kFrames = 2700;
constexpr int kPitches = 1200, kFrameLength = 8000, kHop = 1001;
constexpr double kRate = 16000;

struct alignas(64) FilterBank {
    std::array<float, kPitches> coefficient, last, before_last;
};

[[gnu::noinline]] void feed(FilterBank &bank, const float *samples) {
    for (int t = 0; t < kFrameLength; t += 2) {
        float first = samples[t], second = samples[t + 1];
#pragma GCC unroll 2
        for (int p = 0; p < kPitches; p++) {
            float a = bank.coefficient[p] * bank.last[p] + (first - bank.before_last[p]);
            float b = bank.coefficient[p] * a + (second - bank.last[p]);
            bank.before_last[p] = a;
            bank.last[p] = b;
        }
    }
}

int strongest(const FilterBank &bank) {
    std::array<float, kPitches> power;
    for (int p = 0; p < kPitches; p++) {
        float a = bank.last[p], b = bank.before_last[p];
        power[p] = a * a + b * b - bank.coefficient[p] * a * b;
    }
    return std::max_element(power.begin(), power.end()) - power.begin();
}

int main() {
    FilterBank bank;
    for (int p = 0; p < kPitches; p++)
        bank.coefficient[p] = 2 * std::cos(2 * M_PI * (200 + 2 * p) / kRate);
    std::vector<float> recording(kFrameLength + 40 * kHop);
    double phase = 0;
    for (size_t t = 0; t < recording.size(); t++) {
        phase += 2 * M_PI * (440 + 110 * (t / 6000)) / kRate;
        recording[t] = std::sin(phase);
    }

    uint64_t checksum = 0;
    for (int f = 0; f < kFrames; f++) {
        bank.last.fill(0);
        bank.before_last.fill(0);
        feed(bank, &recording[f % 40 * kHop]);
        checksum = checksum * 31 + strongest(bank);
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
