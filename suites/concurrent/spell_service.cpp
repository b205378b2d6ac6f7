// Offers spelling suggestions from a dictionary that editors keep adding to.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <random>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

static std::string random_word(std::mt19937 &rng) {
    std::string word(6 + rng() % 7, ' ');
    for (char &c : word)
        c = static_cast<char>('a' + rng() % 26);
    return word;
}

static int edit_distance(const std::string &a, const std::string &b) {
    int row[32];
    std::iota(row, row + b.size() + 1, 0);
    for (char c : a) {
        int diagonal = row[0]++;
        for (size_t j = 1; j <= b.size(); j++) {
            int cost = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
            diagonal = row[j];
            row[j] = cost;
        }
    }
    return row[b.size()];
}

class Dictionary {
public:
    void add_word(std::string word) {
        std::unique_lock<std::shared_mutex> lock(mutex_);
        words_.push_back(std::move(word));
    }

    std::string suggest(const std::string &typed) const {
        std::shared_lock<std::shared_mutex> lock(mutex_);
        std::string best;
        int best_distance = 99;
        for (const auto &word : words_) {
            int distance = edit_distance(typed, word);
            if (distance < best_distance) {
                best_distance = distance;
                best = word;
            }
        }
        return best;
    }

private:
    mutable std::shared_mutex mutex_;
    std::vector<std::string> words_;
};

static void run_editor(Dictionary &dictionary, unsigned seed) {
    std::mt19937 rng(seed);
    for (int i = 0; i < 520; i++) {
        std::this_thread::sleep_for(300us);
        dictionary.add_word(random_word(rng));
    }
}

int main() {
    Dictionary dictionary;
    std::mt19937 rng(9);
    for (int i = 0; i < 150000; i++)
        dictionary.add_word(random_word(rng));
    std::atomic<bool> done{false};
    size_t letters = 0;
    std::thread checker([&] {
        while (!done) {
            letters += dictionary.suggest(random_word(rng)).size();
            std::this_thread::sleep_for(2ms);
        }
    });
    std::vector<std::thread> editors;
    for (unsigned i = 0; i < 3; i++)
        editors.emplace_back(run_editor, std::ref(dictionary), i);
    for (auto &editor : editors)
        editor.join();
    done = true;
    checker.join();
    std::printf("%zu letters suggested\n", letters);
}
