// Serves terrain tiles to two clients through a cache of the tiles generated so far.
// Build: c++ -O3 -march=x86-64-v3 -g -std=c++17 tile_server.cpp -o tile_server -pthread
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <random>
#include <thread>
#include <unordered_map>
#include <vector>

constexpr int kRequests = 8000;
constexpr int kClients = 2;
constexpr uint32_t kSide = 256, kOctaves = 8;

[[gnu::noinline]] uint32_t mean_height(uint32_t tile) {
    uint32_t total = 0;
    for (uint32_t octave = 0; octave < kOctaves; octave++) {
        for (uint32_t cell = 0; cell < kSide * kSide; cell++) {
            uint32_t h = (cell >> octave) + tile * 0x9e3779b9u;
            h = (h ^ h >> 16) * 0x7feb352du;
            h = (h ^ h >> 15) * 0x846ca68bu;
            total += (h ^ h >> 16) >> (17 + kOctaves - octave);
        }
    }
    return total / (kSide * kSide);
}

class TileCache {
public:
    [[gnu::noinline]] uint32_t fetch(uint32_t tile) {
        std::lock_guard<std::mutex> guard(mutex_);
        auto it = tiles_.find(tile);
        if (it != tiles_.end())
            return it->second;
        uint32_t height = mean_height(tile);
        tiles_.emplace(tile, height);
        return height;
    }

private:
    std::mutex mutex_;
    std::unordered_map<uint32_t, uint32_t> tiles_;
};

int main() {
    TileCache cache;
    std::vector<uint64_t> sums(kClients);
    std::vector<std::thread> clients;
    for (int c = 0; c < kClients; c++) {
        clients.emplace_back([&, c] {
            std::mt19937 rng(c + 1);
            uint64_t sum = 0;
            for (int r = 0; r < kRequests; r++)
                sum = sum * 31 + cache.fetch(rng() % 100000);
            sums[c] = sum;
        });
    }
    uint64_t checksum = 0;
    for (int c = 0; c < kClients; c++) {
        clients[c].join();
        checksum ^= sums[c];
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
