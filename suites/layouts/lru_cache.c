// Replays block reads against an LRU cache and reports the hit rate.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPACITY = 1500000, BUCKET_BITS = 20, BLOCKS = 1900000, READS = 5500000 };

struct entry {
    uint64_t block;
    struct entry *chain;
    unsigned char data[56];
    struct entry *newer, *older;
    uint32_t hits;
};

struct cache {
    struct entry **buckets;
    struct entry *newest, *oldest;
    size_t size;
};

static struct cache *cache_create(void) {
    struct cache *c = calloc(1, sizeof *c);
    if (!c) abort();
    c->buckets = calloc(1u << BUCKET_BITS, sizeof *c->buckets);
    if (!c->buckets) abort();
    return c;
}

static struct entry **find_slot(struct cache *c, uint64_t block) {
    uint64_t h = block * 0x9e3779b97f4a7c15u;
    h = (h ^ h >> 32) * 0xd6e8feb86659fd93u;
    struct entry **slot = &c->buckets[h >> (64 - BUCKET_BITS)];
    while (*slot && (*slot)->block != block) slot = &(*slot)->chain;
    return slot;
}

static void detach(struct cache *c, struct entry *e) {
    if (e->newer) e->newer->older = e->older;
    else c->newest = e->older;
    if (e->older) e->older->newer = e->newer;
    else c->oldest = e->newer;
}

static void push_newest(struct cache *c, struct entry *e) {
    e->newer = NULL;
    e->older = c->newest;
    if (c->newest) c->newest->newer = e;
    else c->oldest = e;
    c->newest = e;
}

static struct entry *cache_load(struct cache *c, uint64_t block) {
    struct entry *e;
    if (c->size == CAPACITY) {
        e = c->oldest;
        detach(c, e);
        *find_slot(c, e->block) = e->chain;
    } else {
        e = malloc(sizeof *e);
        if (!e) abort();
        c->size++;
    }
    e->block = block;
    e->chain = NULL;
    e->hits = 0;
    for (size_t i = 0; i < sizeof e->data; i++) e->data[i] = (unsigned char)(block + i);
    *find_slot(c, block) = e;
    push_newest(c, e);
    return e;
}

int main(void) {
    struct cache *c = cache_create();
    for (uint64_t b = 0; b < CAPACITY; b++) cache_load(c, b);
    fprintf(stderr, "warmed %zu blocks\n", c->size);

    uint64_t seed = 1, hits = 0, sum = 0;
    for (int i = 0; i < READS; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        uint64_t block = (seed >> 33) % BLOCKS;
        struct entry *e = *find_slot(c, block);
        if (e) {
            detach(c, e);
            push_newest(c, e);
            e->hits++;
            hits++;
        } else {
            e = cache_load(c, block);
        }
        sum += e->data[i % sizeof e->data];
    }
    printf("hit rate %.3f, checksum %llu\n", (double)hits / READS, (unsigned long long)sum);
    return 0;
}
