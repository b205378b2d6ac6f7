// Values a mixed portfolio of instruments under a set of market scenarios.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

struct Scenario {
    double rate;
    double equity_shift;
};

class Instrument {
public:
    explicit Instrument(double quantity) : quantity_(quantity) {}
    virtual ~Instrument() = default;
    virtual double price(const Scenario &s) const = 0;
    double quantity() const { return quantity_; }

private:
    double quantity_;
    char description_[48] = {};
};

class Bond : public Instrument {
public:
    Bond(double quantity, double coupon, double years) : Instrument(quantity), coupon_(coupon), years_(years) {}
    double price(const Scenario &s) const override { return (100 + coupon_ * years_) / (1 + s.rate * years_); }

private:
    double coupon_, years_;
};

class Stock : public Instrument {
public:
    Stock(double quantity, double spot, double beta) : Instrument(quantity), spot_(spot), beta_(beta) {}
    double price(const Scenario &s) const override { return spot_ * (1 + beta_ * s.equity_shift); }

private:
    double spot_, beta_;
};

class Option : public Instrument {
public:
    Option(double quantity, const Instrument *underlying, double strike)
        : Instrument(quantity), underlying_(underlying), strike_(strike) {}
    double price(const Scenario &s) const override { return std::max(0.0, underlying_->price(s) - strike_); }

private:
    const Instrument *underlying_;
    double strike_;
};

using Portfolio = std::vector<std::unique_ptr<Instrument>>;

static Portfolio load_portfolio(size_t count) {
    std::mt19937 rng(9);
    Portfolio holdings;
    holdings.reserve(count);
    while (holdings.size() < count) {
        double quantity = 1 + rng() % 100;
        unsigned kind = holdings.empty() ? 0 : rng() % 3;
        if (kind == 0) {
            holdings.push_back(std::make_unique<Stock>(quantity, 20 + quantity, 0.5 + rng() % 100 / 100.0));
        } else if (kind == 1) {
            holdings.push_back(std::make_unique<Bond>(quantity, 3.5, 1 + rng() % 30));
        } else {
            const Instrument *underlying = holdings[rng() % holdings.size()].get();
            holdings.push_back(std::make_unique<Option>(quantity, underlying, rng() % 80));
        }
    }
    std::shuffle(holdings.begin(), holdings.end(), rng);
    return holdings;
}

static double total_value(const Portfolio &holdings, const Scenario &s) {
    double total = 0;
    for (const auto &h : holdings) total += h->quantity() * h->price(s);
    return total;
}

int main() {
    Portfolio holdings = load_portfolio(1500000);
    std::fprintf(stderr, "%zu holdings\n", holdings.size());
    double worst = 1e300;
    for (int i = 0; i < 12; i++) worst = std::min(worst, total_value(holdings, {0.01 + 0.004 * i, 0.1 - 0.02 * i}));
    std::printf("worst value %.0f\n", worst);
}
