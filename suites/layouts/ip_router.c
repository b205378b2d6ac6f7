// Routes packets by longest prefix match in a binary trie kept in an arena.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ARENA_BYTES (400u << 20)
#define ROUTES 2000000u
#define PACKETS 1800000

typedef struct {
    char *base;
    size_t used;
} Arena;

typedef struct {
    uint32_t gateway;
    uint16_t port, mtu;
    uint64_t packets, bytes;
} Route;

typedef struct TrieNode {
    struct TrieNode *child[2];
    Route *route;
} TrieNode;

static void arena_init(Arena *a) {
    a->base = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (a->base == MAP_FAILED) {
        perror("mmap");
        exit(1);
    }
    a->used = 0;
}

static void *arena_alloc(Arena *a, size_t size) {
    if (a->used + size > ARENA_BYTES) abort();
    void *p = a->base + a->used;
    a->used += (size + 7) & ~(size_t)7;
    return p;
}

static void add_route(Arena *a, TrieNode *node, uint32_t prefix, int length, uint16_t port) {
    for (int bit = 31; bit >= 32 - length; bit--) {
        TrieNode **next = &node->child[prefix >> bit & 1];
        if (!*next) *next = arena_alloc(a, sizeof **next);
        node = *next;
    }
    node->route = arena_alloc(a, sizeof(Route));
    *node->route = (Route){.gateway = prefix | 1, .port = port, .mtu = port % 8 ? 1500 : 1280};
}

Route *lookup_route(const TrieNode *node, uint32_t address) {
    Route *best = NULL;
    for (; node; address <<= 1) {
        if (node->route) best = node->route;
        node = node->child[address >> 31];
    }
    return best;
}

int main(void) {
    Arena arena;
    arena_init(&arena);
    TrieNode *root = arena_alloc(&arena, sizeof *root);
    add_route(&arena, root, 0, 0, 0);
    for (uint32_t i = 0; i < ROUTES; i++) add_route(&arena, root, i * 2147u, 21 + i % 3, i % 48);
    fprintf(stderr, "table uses %zu MB\n", arena.used >> 20);

    uint64_t seed = 7, sent[48] = {0}, dropped = 0;
    for (int i = 0; i < PACKETS; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        unsigned size = 64 + (seed >> 16) % 1400;
        Route *r = lookup_route(root, (uint32_t)(seed >> 32));
        if (size > r->mtu) {
            dropped++;
            continue;
        }
        r->packets++;
        r->bytes += size;
        sent[r->port] += size;
    }
    printf("port 1 sent %llu bytes, %llu dropped\n", (unsigned long long)sent[1], (unsigned long long)dropped);
    return 0;
}
