// The balances have an array of their own, so the scan uses every byte that it loads.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 30000, ROUNDS = 21000 };

struct account {
    char name[60], address[128];
};

struct account accounts[COUNT];
int balances[COUNT];

__attribute__((noinline)) int count_above(int count, int limit) {
    int matches = 0;
    for (int i = 0; i < count; i++)
        matches += balances[i] > limit;
    return matches;
}

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        snprintf(accounts[i].name, sizeof accounts[i].name, "account %d", i);
        balances[i] = i * 7919 % 50000;
    }

    long total = 0;
    for (int limit = 0; limit < ROUNDS; limit++)
        total += count_above(COUNT, limit);
    printf("%ld\n", total);
    return 0;
}
