// Quotes delivery fees from a depot to addresses on a city's street grid.
// Build: g++ -O2 -g parcel_quotes.cpp -o parcel_quotes
#include <climits>
#include <iostream>
#include <queue>
#include <random>
#include <vector>

constexpr int kSide = 48;
constexpr int kOrders = 38000;

struct Street {
    int to, seconds;
};
using City = std::vector<std::vector<Street>>;

City lay_out(std::mt19937& rng) {
    City city(kSide * kSide);
    auto join = [&](int a, int b) {
        int seconds = 20 + rng() % 100;
        city[a].push_back({b, seconds});
        city[b].push_back({a, seconds});
    };
    for (int at = 0; at < kSide * kSide; ++at) {
        if (at % kSide) join(at, at - 1);
        if (at >= kSide) join(at, at - kSide);
    }
    return city;
}

std::vector<int> travel_times(const City& city, int from) {
    std::vector<int> best(city.size(), INT_MAX);
    using Entry = std::pair<int, int>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> open;
    best[from] = 0;
    open.emplace(0, from);
    while (!open.empty()) {
        auto [time, at] = open.top();
        open.pop();
        if (time > best[at]) continue;
        for (const Street& s : city[at]) {
            if (time + s.seconds < best[s.to]) {
                best[s.to] = time + s.seconds;
                open.emplace(best[s.to], s.to);
            }
        }
    }
    return best;
}

long quote(const City& city, int depot, int address, int grams) {
    int seconds = travel_times(city, depot)[address];
    return 250 + seconds / 6 + grams / 100;
}

int main() {
    std::mt19937 rng(17);
    const City city = lay_out(rng);
    const int depot = kSide * 20 + 11;
    long cents = 0;
    for (int order = 0; order < kOrders; ++order) {
        int address = rng() % city.size();
        int grams = 100 + rng() % 9000;
        cents += quote(city, depot, address, grams);
    }
    std::cout << cents << '\n';
}
