// A scan reads one field of each large struct, and so uses 4 bytes of every line that it loads.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>

enum { COUNT = 30000, ROUNDS = 21000 };

struct account {
    int balance;
    char name[60], address[128];
};

struct account accounts[COUNT];

__attribute__((noinline)) int count_above(int count, int limit) {
    int matches = 0;
    for (int i = 0; i < count; i++)
        matches += accounts[i].balance > limit; // <- slow here
    return matches;
}

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        snprintf(accounts[i].name, sizeof accounts[i].name, "account %d", i);
        accounts[i].balance = i * 7919 % 50000;
    }

    long total = 0;
    for (int limit = 0; limit < ROUNDS; limit++)
        total += count_above(COUNT, limit);
    printf("%ld\n", total);
    return 0;
}
