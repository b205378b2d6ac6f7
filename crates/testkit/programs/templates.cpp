// A member of a class template with a long name, with a function inlined into it.
#include "common.h"
#include <map>
#include <string>
#include <vector>

namespace store {
inline __attribute__((always_inline)) void mix() { BURN(0.3); }

template <typename T> struct Table {
    NOINLINE void probe() { mix(); }
};
} // namespace store

int main() {
    store::Table<std::map<std::string, std::vector<std::pair<std::string, long>>>>().probe();
    return 0;
}
