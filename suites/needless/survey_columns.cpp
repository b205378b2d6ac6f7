// Profiles the columns of a survey export: numeric answers, their mean, and text answers.
// Build: g++ -O2 -g survey_columns.cpp -o survey_columns
#include <array>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kRespondents = 500000;
constexpr int kColumns = 6;

struct Profile {
    long numbers = 0, total = 0, texts = 0, letters = 0;
};

std::optional<int> as_number(const std::string& cell) {
    try {
        return std::stoi(cell);
    } catch (const std::invalid_argument&) {
        return std::nullopt;
    }
}

void fill_row(std::vector<std::string>& row, std::minstd_rand& rng) {
    static const std::array<std::string, 4> answers{"agree", "disagree", "neutral", "n/a"};
    for (int c = 0; c < kColumns; ++c)
        row[c] = c % 2 ? answers[rng() % answers.size()] : std::to_string(10 + rng() % 80);
}

void observe(Profile& p, const std::string& cell) {
    if (auto value = as_number(cell)) {
        ++p.numbers;
        p.total += *value;
    } else {
        ++p.texts;
        p.letters += cell.size();
    }
}

}  // namespace

int main() {
    std::minstd_rand rng(3);
    std::array<Profile, kColumns> profiles;
    std::vector<std::string> row(kColumns);
    for (int r = 0; r < kRespondents; ++r) {
        fill_row(row, rng);
        for (int c = 0; c < kColumns; ++c) observe(profiles[c], row[c]);
    }
    unsigned long sum = 0;
    for (const Profile& p : profiles) sum = sum * 1009 + p.numbers + p.total + p.texts + p.letters;
    std::cout << std::hex << sum << '\n';
}
