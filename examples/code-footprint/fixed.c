// One loop applies all 2048 rules, in a few instructions that stay cached. At -O2 the
// compiler also moves the logging code out of the loop's way.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { RULES = 2048, PACKETS = 320000 };

static uint32_t banned[RULES];

#define RULE(n)                                                                                    \
    if (address == banned[n])                                                                      \
        blocked += printf("rule %d blocks %u (%d so far)\n", n, address, blocked) > 0;

__attribute__((noinline)) int apply_rules(uint32_t address) {
    int blocked = 0;
    for (int rule = 0; rule < RULES; rule++) {
        RULE(rule)
    }
    return blocked;
}

int main(void) {
    for (int rule = 0; rule < RULES; rule++)
        banned[rule] = 1000 + rule * 200000;

    int blocked = 0;
    for (uint32_t address = 0; address < PACKETS; address++)
        blocked += apply_rules(address);
    printf("%d\n", blocked);
    return 0;
}
