// Prices parcels against a tariff for two depots and totals the quotes.
// Build: c++ -O2 -g -std=c++17 parcel_quotes.cpp -o parcel_quotes -pthread
#include <array>
#include <cstdint>
#include <cstdio>
#include <future>
#include <memory>
#include <random>
#include <vector>

constexpr int kDays = 5200;
constexpr int kParcels = 4000;

struct Parcel {
    uint16_t zone, grams;
};

struct Tariff {
    std::array<uint32_t, 32> base, per_kilo;
};

class Pricing {
public:
    explicit Pricing(const Tariff &tariff) : tariff_(std::make_shared<Tariff>(tariff)) {}
    std::shared_ptr<const Tariff> tariff() const { return tariff_; }

private:
    std::shared_ptr<const Tariff> tariff_;
};

[[gnu::noinline]] uint32_t quote(const Pricing &pricing, Parcel parcel, int day) {
    auto tariff = pricing.tariff();
    uint32_t cents = tariff->base[parcel.zone] + tariff->per_kilo[parcel.zone] * parcel.grams / 1000;
    return cents + (day & 7) * 5;
}

uint64_t run_depot(const Pricing &pricing, unsigned depot) {
    std::mt19937 rng(depot);
    std::vector<Parcel> parcels(kParcels);
    for (Parcel &p : parcels)
        p = {uint16_t(rng() % 32), uint16_t(100 + rng() % 20000)};
    uint64_t total = 0;
    for (int day = 0; day < kDays; day++)
        for (Parcel p : parcels)
            total += quote(pricing, p, day);
    return total;
}

int main() {
    Tariff tariff;
    for (uint32_t zone = 0; zone < 32; zone++) {
        tariff.base[zone] = 350 + 40 * zone;
        tariff.per_kilo[zone] = 60 + 9 * zone;
    }
    const Pricing pricing(tariff);
    auto north = std::async(std::launch::async, run_depot, std::cref(pricing), 1);
    auto south = std::async(std::launch::async, run_depot, std::cref(pricing), 2);
    std::printf("%llu\n", static_cast<unsigned long long>(north.get() + south.get()));
}
