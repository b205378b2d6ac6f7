// Ranks the pages of a synthetic web graph stored in compressed rows.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define PAGES 8000000u
#define MAX_LINKS 4
#define ROUNDS 4
#define DAMPING 0.85

struct graph {
    uint32_t pages;
    uint32_t *offsets;
    uint32_t *targets;
};

static uint32_t next_random(void) {
    static uint64_t state = 42;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33);
}

static void build_graph(struct graph *g) {
    g->pages = PAGES;
    g->offsets = malloc((PAGES + 1) * sizeof *g->offsets);
    g->targets = malloc((size_t)PAGES * MAX_LINKS * sizeof *g->targets);
    if (!g->offsets || !g->targets) abort();
    uint32_t links = 0;
    for (uint32_t p = 0; p < PAGES; p++) {
        g->offsets[p] = links;
        for (uint32_t n = 1 + p % MAX_LINKS; n > 0; n--) g->targets[links++] = next_random() % PAGES;
    }
    g->offsets[PAGES] = links;
}

static void spread(const struct graph *g, const double *rank, double *incoming) {
    for (uint32_t p = 0; p < g->pages; p++) {
        uint32_t begin = g->offsets[p], end = g->offsets[p + 1];
        double share = rank[p] / (end - begin);
        for (uint32_t e = begin; e < end; e++) incoming[g->targets[e]] += share;
    }
}

int main(void) {
    struct graph web;
    build_graph(&web);
    double *rank = malloc(PAGES * sizeof *rank);
    double *incoming = calloc(PAGES, sizeof *incoming);
    if (!rank || !incoming) abort();
    for (uint32_t p = 0; p < PAGES; p++) rank[p] = 1.0 / PAGES;
    fprintf(stderr, "%u links\n", web.offsets[PAGES]);

    for (int round = 0; round < ROUNDS; round++) {
        spread(&web, rank, incoming);
        for (uint32_t p = 0; p < PAGES; p++) {
            rank[p] = (1 - DAMPING) / PAGES + DAMPING * incoming[p];
            incoming[p] = 0;
        }
    }
    uint32_t best = 0;
    for (uint32_t p = 1; p < PAGES; p++)
        if (rank[p] > rank[best]) best = p;
    printf("top page %u, rank %g\n", best, rank[best]);
    return 0;
}
