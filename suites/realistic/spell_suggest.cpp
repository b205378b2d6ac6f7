// Suggests the closest dictionary word for each misspelling by Levenshtein distance.
// Build: c++ -g -std=c++17 spell_suggest.cpp -o spell_suggest
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

constexpr int kTypos = 300;
constexpr int kWords = 2000;

class Speller {
public:
    explicit Speller(std::vector<std::string> words) : words_(std::move(words)), row_(64) {}

    size_t suggest(const std::string &typo) {
        size_t best = 0;
        int best_distance = 1000;
        for (size_t w = 0; w < words_.size(); w++) {
            int d = edit_distance(typo, words_[w]);
            if (d < best_distance) {
                best_distance = d;
                best = w;
            }
        }
        return best;
    }

private:
    int edit_distance(const std::string &a, const std::string &b) {
        for (size_t j = 0; j <= b.size(); j++)
            row_[j] = j;
        for (size_t i = 0; i < a.size(); i++) {
            int diagonal = row_[0]++;
            for (size_t j = 0; j < b.size(); j++) {
                int replace = diagonal + (a[i] != b[j]);
                diagonal = row_[j + 1];
                row_[j + 1] = std::min(replace, std::min(diagonal, row_[j]) + 1);
            }
        }
        return row_[b.size()];
    }

    std::vector<std::string> words_;
    std::vector<int> row_;
};

int main() {
    std::mt19937 rng(14);
    std::vector<std::string> words(kWords);
    for (std::string &word : words)
        for (int n = 6 + rng() % 7; n > 0; n--)
            word += char('a' + rng() % 26);
    Speller speller(words);

    uint64_t checksum = 0;
    for (int t = 0; t < kTypos; t++) {
        std::string typo = words[rng() % kWords];
        typo[rng() % typo.size()] = 'e';
        checksum = checksum * 31 + speller.suggest(typo);
    }
    std::printf("%llu\n", static_cast<unsigned long long>(checksum));
}
