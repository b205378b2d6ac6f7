// Quotes shipping for parcels from a sorted index of postcode ranges.
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

struct Tariff {
    std::string carrier;
    double base = 0;
    double per_kilo = 0;
    uint64_t quotes = 0;
};

struct Zone {
    uint32_t last_postcode;
    bool remote;
    std::shared_ptr<Tariff> tariff;
};

class RateCard {
public:
    void add_zone(uint32_t first, Zone zone) { zones_.emplace_hint(zones_.end(), first, std::move(zone)); }

    const Zone *zone_for(uint32_t postcode) const {
        auto it = zones_.upper_bound(postcode);
        if (it == zones_.begin()) return nullptr;
        const Zone &zone = std::prev(it)->second;
        return postcode <= zone.last_postcode ? &zone : nullptr;
    }

private:
    std::map<uint32_t, Zone> zones_;
};

static std::shared_ptr<Tariff> make_tariff(std::mt19937 &rng) {
    auto tariff = std::make_shared<Tariff>();
    tariff->carrier = rng() % 2 ? "road" : "air";
    tariff->base = 2 + rng() % 8;
    tariff->per_kilo = 0.1 * (1 + rng() % 20);
    return tariff;
}

static double quote(const RateCard &card, uint32_t postcode, double kilos) {
    const Zone *zone = card.zone_for(postcode);
    if (!zone) return 0;
    std::shared_ptr<Tariff> tariff = zone->tariff;
    tariff->quotes++;
    return tariff->base + tariff->per_kilo * kilos + (zone->remote ? 12 : 0);
}

int main() {
    constexpr uint32_t kZones = 1200000, kTariffs = 500000, kSpan = 50;
    std::mt19937 rng(4);
    std::vector<std::shared_ptr<Tariff>> tariffs;
    for (uint32_t i = 0; i < kTariffs; i++) tariffs.push_back(make_tariff(rng));
    RateCard card;
    for (uint32_t i = 0; i < kZones; i++) card.add_zone(i * kSpan, {i * kSpan + 46, i % 17 == 0, tariffs[rng() % kTariffs]});
    std::fprintf(stderr, "rate card loaded\n");

    double total = 0;
    for (int i = 0; i < 700000; i++) total += quote(card, rng() % (kZones * kSpan), 1 + i % 25);
    std::printf("quoted %.2f\n", total);
}
