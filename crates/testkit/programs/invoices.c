// Misses on a struct from the heap, and then computes in two functions that are inlined into one.
#include <stdio.h>
#include <stdlib.h>

struct invoice {
    struct invoice *next;
    char customer[100];
    short currency;
    char is_paid;
    char remarks[57];
    int cents;
};

enum { COUNT = 1 << 19 };

__attribute__((noinline)) static long total(const struct invoice *invoice, long steps) {
    long cents = 0;
    for (; steps > 0; steps--, invoice = invoice->next) cents += invoice->is_paid ? 0 : invoice->cents;
    return cents;
}

static inline unsigned long interest(unsigned long cents) {
    for (int day = 0; day < 300; day++) cents = (cents ^ cents >> 7) * 31;
    return cents;
}

static inline unsigned long surcharge(unsigned long cents) {
    for (int day = 0; day < 100; day++) cents = (cents ^ cents >> 9) * 37; // in surcharge
    return cents;
}

__attribute__((noinline)) static unsigned long settle(unsigned long cents) {
    for (long month = 0; month < 400000; month++) cents = surcharge(interest(cents + month));
    return cents;
}

int main(void) {
    static struct invoice *all[COUNT];
    for (long index = 0; index < COUNT; index++) {
        long other = rand() % (index + 1);
        all[index] = all[other];
        all[other] = calloc(1, sizeof **all);
        all[other]->cents = index % 100;
    }
    for (long index = 0; index < COUNT; index++) all[index]->next = all[(index + 1) % COUNT];
    printf("%lu\n", settle(total(all[0], 16L * COUNT)));
    return 0;
}
