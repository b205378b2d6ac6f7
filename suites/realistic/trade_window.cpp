// Keeps the most recent trades of a market and answers queries for those above a limit price.
// Build: c++ -O2 -g -std=c++17 trade_window.cpp -o trade_window
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

constexpr int kQueries = 4400;
constexpr size_t kWindow = 50000;
constexpr int kTradesPerQuery = 16;

struct Trade {
    uint32_t price, quantity;
};

class Tape {
public:
    [[gnu::noinline]] void record(Trade trade) {
        if (trades_.size() == kWindow)
            trades_.erase(trades_.begin());
        trades_.push_back(trade);
    }

    [[gnu::noinline]] size_t select_above(uint32_t limit, std::vector<Trade> &out) const {
        size_t found = 0;
        for (const Trade &trade : trades_) {
            if (trade.price > limit)
                out[found++] = trade;
        }
        return found;
    }

private:
    std::vector<Trade> trades_;
};

int main() {
    std::mt19937 rng(8);
    auto next_trade = [&] { return Trade{uint32_t(9000 + rng() % 2000), uint32_t(1 + rng() % 500)}; };
    Tape tape;
    for (size_t i = 0; i < kWindow; i++)
        tape.record(next_trade());

    std::vector<Trade> matches(kWindow);
    uint64_t checksum = 0;
    for (int q = 0; q < kQueries; q++) {
        for (int i = 0; i < kTradesPerQuery; i++)
            tape.record(next_trade());
        size_t found = tape.select_above(9700 + rng() % 600, matches);
        checksum = checksum * 31 + found + matches[found / 2].quantity;
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
