// Interest is compounded afresh for each deposit, though there are only twelve different terms.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>

enum { COUNT = 4096, TERMS = 12, ROUNDS = 3500 };

struct deposit {
    int amount, months;
};

static struct deposit deposits[COUNT];

// What a million grows to, with interest added daily and rounded down.
__attribute__((noinline)) long growth(int months) {
    long value = 1000000;
    for (int day = 0; day < 30 * months; day++) // <- slow here
        value += value >> 13; // <- slow here
    return value;
}

__attribute__((noinline)) long total_due(const struct deposit *deposit, int count) {
    long total = 0;
    for (int i = 0; i < count; i++)
        total += deposit[i].amount * growth(deposit[i].months); // <- slow here
    return total / 1000000;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        deposits[i] = (struct deposit){100 + i % 900, 1 + i * 7 % TERMS};

    long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        deposits[round % COUNT].amount += 50;
        total += total_due(deposits, COUNT);
    }
    printf("%ld\n", total);
    return 0;
}
