// A 4-byte header in a packed table shifts the accounts, so every balance crosses a cache line.
// Build: cc -O2 -g slow.c -o slow
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>

enum { COUNT = 256, ROUNDS = 5500000 };

struct account {
    char name[56];
    int64_t balance;
};

struct __attribute__((packed)) ledger {
    uint32_t count;
    struct account accounts[COUNT];
};

static alignas(64) struct ledger ledger;

__attribute__((noinline)) void credit_all(struct ledger *ledger, int64_t amount) {
#pragma GCC unroll 4
    for (uint32_t i = 0; i < ledger->count; i++)
        ledger->accounts[i].balance += amount; // <- slow here
}

int main(void) {
    ledger.count = COUNT;
    int64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        credit_all(&ledger, round % 4);
        total += ledger.accounts[round % COUNT].balance;
    }
    printf("%lld\n", (long long)total);
    return 0;
}
