// Joins a stream of orders to a customer table and totals the discounted revenue by region.
// Build: cc -O2 -g order_join.c -o order_join
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CUSTOMERS = 2000000, BUCKET_BITS = 20, REGIONS = 16, BATCH = 4096 };
enum { BATCHES = 2200 };

struct customer {
    uint64_t id;
    struct customer *next;
    uint32_t region, discount;
    uint64_t joined;
};

struct order {
    uint64_t customer_id;
    uint32_t cents;
};

static uint64_t seed = 88172645463325252u;

static uint64_t next_random(void) {
    seed ^= seed << 13;
    seed ^= seed >> 7;
    seed ^= seed << 17;
    return seed;
}

static size_t bucket_of(uint64_t id) {
    id *= 0x9e3779b97f4a7c15u;
    return ((id ^ id >> 31) * 0xbf58476d1ce4e5b9u) >> (64 - BUCKET_BITS);
}

__attribute__((noinline)) void join_orders(struct customer **buckets, const struct order *orders, size_t n,
                                           uint64_t *revenue) {
    for (size_t i = 0; i < n; i++) {
        const struct customer *c = buckets[bucket_of(orders[i].customer_id)];
        while (c && c->id != orders[i].customer_id)
            c = c->next;
        if (c)
            revenue[c->region] += (uint64_t)orders[i].cents * (100 - c->discount);
    }
}

int main(void) {
    struct customer *customers = malloc(CUSTOMERS * sizeof *customers);
    struct customer **buckets = calloc((size_t)1 << BUCKET_BITS, sizeof *buckets);
    if (!customers || !buckets)
        return 1;
    for (size_t i = 0; i < CUSTOMERS; i++) {
        uint64_t id = 1000 + 7 * i, r = next_random();
        struct customer **head = &buckets[bucket_of(id)];
        customers[i] = (struct customer){id, *head, r % REGIONS, (r >> 8) % 30, r >> 40};
        *head = &customers[i];
    }

    static struct order orders[BATCH];
    uint64_t revenue[REGIONS] = {0}, checksum = 0;
    for (int b = 0; b < BATCHES; b++) {
        for (size_t i = 0; i < BATCH; i++) {
            uint64_t r = next_random();
            orders[i] = (struct order){1000 + 7 * (r % CUSTOMERS), r >> 50};
        }
        join_orders(buckets, orders, BATCH, revenue);
    }
    for (int r = 0; r < REGIONS; r++)
        checksum = checksum * 31 + revenue[r];
    printf("%llu\n", (unsigned long long)checksum);
    free(buckets);
    free(customers);
    return 0;
}
