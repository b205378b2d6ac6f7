// Macros write out 2048 rules, each with its own copy of the logging code. That is far more code
// than the instruction cache holds.
// Build: cc -Os -g -fno-var-tracking slow.c -o slow
#include <stdint.h>
#include <stdio.h>

enum { RULES = 2048, PACKETS = 320000 };

static uint32_t banned[RULES];

#define RULE(n)                                                                                    \
    if (address == banned[n])                                                                      \
        blocked += printf("rule %d blocks %u (%d so far)\n", n, address, blocked) > 0;
#define RULES_4(n) RULE(n) RULE(n + 1) RULE(n + 2) RULE(n + 3)
#define RULES_16(n) RULES_4(n) RULES_4(n + 4) RULES_4(n + 8) RULES_4(n + 12)
#define RULES_64(n) RULES_16(n) RULES_16(n + 16) RULES_16(n + 32) RULES_16(n + 48)
#define RULES_256(n) RULES_64(n) RULES_64(n + 64) RULES_64(n + 128) RULES_64(n + 192)
#define RULES_1024(n) RULES_256(n) RULES_256(n + 256) RULES_256(n + 512) RULES_256(n + 768)

__attribute__((noinline)) int apply_rules(uint32_t address) {
    int blocked = 0;
    RULES_1024(0) RULES_1024(1024) // <- slow here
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
