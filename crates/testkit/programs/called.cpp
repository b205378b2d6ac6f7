// Unwinds through probed functions: exceptions, a rethrow, and a cancelled thread.
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "common.h"

static int destroyed;

struct Guard {
    NOINLINE ~Guard() { destroyed++; }
};

NOINLINE int thrower(int value) {
    Guard guard;
    if (value % 3 == 0) throw std::runtime_error(std::to_string(value));
    return value;
}

NOINLINE int forwarder(int value) { return thrower(value); }

NOINLINE int rethrower(int value) {
    try {
        return forwarder(value) + 1;
    } catch (...) {
        throw;
    }
}

NOINLINE void after_catch(std::map<std::string, int> &seen, const char *what) { seen[what]++; }

NOINLINE void cancelled() {
    Guard guard;
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

int main() {
    std::map<std::string, int> seen;
    std::vector<int> values;
    for (int value = 0; value < 300; value++) {
        try {
            values.push_back(rethrower(value) * 7919 % 101);
        } catch (const std::exception &error) {
            after_catch(seen, error.what());
        }
    }
    std::sort(values.begin(), values.end());
    pthread_t thread;
    CHECK(!pthread_create(&thread, nullptr, [](void *) -> void * { return cancelled(), nullptr; }, nullptr));
    pthread_join(thread, nullptr);
    printf("%zu caught, %d destroyed, median %d\n", seen.size(), destroyed, values[100]);
}
