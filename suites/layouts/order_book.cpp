// Applies a stream of amendments and fills to the resting orders of an exchange.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <random>
#include <unordered_map>
#include <vector>

namespace exchange {

struct Order {
    uint32_t trader;
    uint32_t level;
    char client_reference[40];
    int64_t remaining;
    uint64_t updated_at;
};

struct Level {
    int64_t volume = 0;
    int64_t traded = 0;
};

class Book {
public:
    Book(size_t levels, size_t expected_orders) {
        levels_.resize(levels);
        orders_.reserve(expected_orders);
    }

    void add(uint64_t id, uint32_t trader, uint32_t level, int64_t quantity) {
        orders_.emplace(id, Order{trader, level, "api", quantity, 0});
        levels_[level].volume += quantity;
    }

    void amend(uint64_t id, int64_t quantity, uint64_t now) {
        Order &order = orders_.at(id);
        levels_[order.level].volume += quantity - order.remaining;
        order.remaining = quantity;
        order.updated_at = now;
    }

    int64_t fill(uint64_t id, int64_t wanted, uint64_t now) {
        auto it = orders_.find(id);
        if (it == orders_.end()) return 0;
        Order &order = it->second;
        int64_t quantity = std::min(wanted, order.remaining);
        order.remaining -= quantity;
        order.updated_at = now;
        levels_[order.level].volume -= quantity;
        levels_[order.level].traded += quantity;
        return quantity;
    }

private:
    std::unordered_map<uint64_t, Order> orders_;
    std::vector<Level> levels_;
};

}  // namespace exchange

int main() {
    constexpr uint64_t kOrders = 2000000, kEvents = 3600000, kLevels = 400000;
    std::mt19937_64 rng(5);
    exchange::Book book(kLevels, kOrders);
    for (uint64_t id = 0; id < kOrders; id++) book.add(id, rng() % 5000, rng() % kLevels, 1 + rng() % 900);
    std::fprintf(stderr, "book is open\n");

    int64_t traded = 0;
    for (uint64_t now = 0; now < kEvents; now++) {
        uint64_t id = rng() % kOrders;
        if (rng() % 3 == 0) book.amend(id, 1 + rng() % 900, now);
        else traded += book.fill(id, 1 + rng() % 200, now);
    }
    std::printf("traded %lld\n", static_cast<long long>(traded));
}
