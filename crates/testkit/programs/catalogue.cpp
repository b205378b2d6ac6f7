// Builds and throws away containers of strings, on two threads.
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

static size_t index_titles(int rounds) {
    size_t total = 0;
    for (int round = 0; round < rounds; round++) {
        std::map<std::string, std::vector<int>> titles;
        for (int number = 0; number < 20000; number++) {
            titles["the collected works, volume " + std::to_string(number % 5000)].push_back(number);
        }
        total += titles.size();
    }
    return total;
}

int main() {
    size_t other = 0;
    std::thread helper([&] { other = index_titles(40); });
    size_t own = index_titles(40);
    helper.join();
    std::printf("%zu\n", own + other);
}
