// Simulates messages that are relayed through a mesh of peers and totals their transit times.
// Build: c++ -O2 -g -std=c++17 relay_mesh.cpp -o relay_mesh
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>

constexpr int kMessages = 115000;
constexpr uint32_t kPeers = 6000;
constexpr int kHops = 300;

struct alignas(64) Peer {
    uint32_t neighbours[8];
    uint32_t delay_us;
    uint32_t inbox_used;
    char inbox[32768];
};

struct Delivery {
    uint32_t peer;
    uint64_t elapsed_us;
};

[[gnu::noinline]] Delivery relay(const Peer *peers, uint32_t at, uint64_t route) {
    uint64_t elapsed = 0;
    for (int hop = 0; hop < kHops; hop++) {
        const Peer &peer = peers[at];
        elapsed += peer.delay_us;
        at = peer.neighbours[route >> 61];
        route = route * 6364136223846793005u + 1442695040888963407u;
    }
    return {at, elapsed};
}

int main() {
    std::mt19937_64 rng(12);
    std::unique_ptr<Peer[]> peers(new Peer[kPeers]);
    for (uint32_t i = 0; i < kPeers; i++) {
        for (uint32_t &n : peers[i].neighbours)
            n = rng() % kPeers;
        peers[i].delay_us = 50 + rng() % 900;
        peers[i].inbox_used = 0;
    }

    uint64_t checksum = 0;
    uint32_t sender = 0;
    for (int m = 0; m < kMessages; m++) {
        Delivery d = relay(peers.get(), sender, rng());
        Peer &receiver = peers[d.peer];
        receiver.inbox[receiver.inbox_used++ % 16] = char(m);
        checksum = checksum * 31 + d.elapsed_us;
        sender = d.peer;
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
