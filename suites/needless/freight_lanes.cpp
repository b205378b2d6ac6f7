// Finds the cheapest freight rate between all pairs of hubs for each day's tariffs.
// Build: g++ -O3 -g freight_lanes.cpp -o freight_lanes
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <numeric>

constexpr std::size_t kHubs = 192;
constexpr unsigned kDays = 1150;

using Row = std::array<std::uint32_t, kHubs>;
using Rates = std::array<Row, kHubs>;

static void publish_tariffs(Rates& rates, unsigned day) {
    std::uint32_t seed = day * 2654435761u + 1;
    for (std::size_t from = 0; from < kHubs; ++from) {
        for (auto& rate : rates[from]) {
            seed = seed * 1664525u + 1013904223u;
            rate = 500 + (seed >> 14);
        }
        rates[from][from] = 0;
    }
}

static void allow_transfers(Rates& rates) {
    for (std::size_t via = 0; via < kHubs; ++via) {
        const Row onward = rates[via];
        for (Row& row : rates) {
            const std::uint32_t first_leg = row[via];
            for (std::size_t to = 0; to < kHubs; ++to)
                row[to] = std::min(row[to], first_leg + onward[to]);
        }
    }
}

int main() {
    alignas(64) static Rates rates;
    std::uint64_t sum = 0;
    for (unsigned day = 0; day < kDays; ++day) {
        publish_tariffs(rates, day);
        allow_transfers(rates);
        for (const Row& row : rates) sum = std::accumulate(row.begin(), row.end(), sum);
    }
    std::printf("%llu\n", static_cast<unsigned long long>(sum));
}
