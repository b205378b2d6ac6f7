// chase MEGABYTES MILLIONS_OF_STEPS: follows pointers around one random cycle, missing the caches and the TLB.
#include "common.h"

struct node {
    struct node *next;
    char padding[56];
};

NOINLINE static struct node *link_up(size_t count) {
    struct node *nodes = malloc(count * sizeof *nodes);
    CHECK(nodes);
    for (size_t index = 0; index < count; index++)
        nodes[index].next = &nodes[index];
    unsigned long state = 1;
    for (size_t index = count - 1; index > 0; index--) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        struct node *other = &nodes[(state >> 33) % index], *next = other->next;
        other->next = nodes[index].next;
        nodes[index].next = next;
    }
    return nodes;
}

NOINLINE struct node *follow(struct node *node, long steps) {
    while (steps--)
        node = node->next;
    return node;
}

int main(int argc, char **argv) {
    struct node *start = link_up((size_t)(argument(argc, argv, 1, 256) * (1 << 20)) / sizeof *start);
    return follow(start, (long)(argument(argc, argv, 2, 20) * 1e6)) == NULL;
}
