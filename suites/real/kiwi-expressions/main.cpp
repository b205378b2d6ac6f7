#include <kiwi/kiwi.h>

#include <cstdio>
#include <vector>

int main() {
    const std::vector<kiwi::Variable> widths(40);
    size_t terms = 0;
    for (int row = 0; row < 400000; row++) {
        kiwi::Expression total;
        for (const kiwi::Variable &width : widths) total = total + 2.0 * width;
        terms += total.terms().size();
    }
    std::printf("%zu\n", terms);
}
