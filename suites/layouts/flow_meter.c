// Counts traffic per network flow in a fixed-size open-addressing table.
#include <stdint.h>
#include <stdio.h>

#define SLOTS (1u << 21)
#define FLOWS 1400000u
#define PACKETS 9000000u

struct flow_key {
    uint32_t src, dst;
    uint16_t src_port, dst_port;
};

struct counters {
    uint64_t packets, bytes;
};

struct flow {
    struct flow_key key;
    uint32_t in_use;
    char application[48];
    struct counters traffic;
    uint64_t first_seen, last_seen;
};

static struct flow flows[SLOTS];
static uint32_t active;

static uint32_t hash_key(const struct flow_key *k) {
    uint64_t h = ((uint64_t)k->src << 32 | k->dst) * 0x9e3779b97f4a7c15u;
    h ^= h >> 29 ^ ((uint32_t)k->src_port << 16 | k->dst_port);
    return (uint32_t)(h * 0xd6e8feb86659fd93u >> 32);
}

static int same_key(const struct flow_key *a, const struct flow_key *b) {
    return a->src == b->src && a->dst == b->dst && a->src_port == b->src_port && a->dst_port == b->dst_port;
}

static struct flow *find_flow(const struct flow_key *key, uint64_t now) {
    for (uint32_t i = hash_key(key);; i++) {
        struct flow *f = &flows[i % SLOTS];
        if (!f->in_use) {
            f->in_use = 1;
            f->key = *key;
            f->first_seen = now;
            active++;
            return f;
        }
        if (same_key(&f->key, key)) return f;
    }
}

static struct flow_key connection(uint32_t n) {
    return (struct flow_key){0x0a000000 + n / 4, 0xc0a80000 + n % 997, 1024 + n % 60000, 443};
}

int main(void) {
    for (uint32_t n = 0; n < FLOWS; n++) {
        struct flow_key key = connection(n);
        find_flow(&key, 0);
    }
    fprintf(stderr, "%u flows open\n", active);

    uint64_t seed = 3, resumed = 0, heavy = 0;
    for (uint64_t now = 1; now <= PACKETS; now++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        struct flow_key key = connection((seed >> 33) % FLOWS);
        struct flow *f = find_flow(&key, now);
        resumed += now - f->last_seen > 3000000;
        f->last_seen = now;
        f->traffic.packets++;
        f->traffic.bytes += 64 + (seed >> 20) % 1400;
        heavy += f->traffic.bytes > 10000;
    }
    printf("%llu resumed, %llu heavy\n", (unsigned long long)resumed, (unsigned long long)heavy);
    return 0;
}
