// A linked list is scattered over 64 MiB: each load misses the caches, and the next must wait.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNT = 1 << 22, ROUNDS = 2, HUGE_PAGE = 2 << 20 };

struct order {
    struct order *next;
    long amount;
};

__attribute__((noinline)) long total_with_fee(const struct order *first, long fee) {
    long total = 0;
    for (const struct order *order = first; order; order = order->next) // <- slow here
        total += order->amount + fee; // <- slow here
    return total;
}

int main(void) {
    struct order *orders = aligned_alloc(HUGE_PAGE, COUNT * sizeof *orders);
    if (!orders)
        return 1;
    madvise(orders, COUNT * sizeof *orders, MADV_HUGEPAGE); // Keeps TLB misses out of the picture.

    // Links all the orders in a scrambled sequence, as years of inserts and deletes would.
    for (long i = 0; i < COUNT; i++) {
        long next = (i * 1664525 + 1013904223) % COUNT;
        orders[i] = (struct order){next ? &orders[next] : NULL, i % 100};
    }

    long total = 0;
    for (int fee = 0; fee < ROUNDS; fee++)
        total += total_with_fee(orders, fee);
    printf("%ld\n", total);
    free(orders);
    return 0;
}
