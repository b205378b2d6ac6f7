// Each session's quota is on a page of its own. The quotas fit in the cache; their pages are too
// many for the TLB.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>

enum { SESSIONS = 8192, PACKETS = 1000000, ROUNDS = 200 };

struct session {
    long quota;
    char buffer[4152];
};

static struct session sessions[SESSIONS];

__attribute__((noinline)) long count_allowed(uint32_t seed, long size) {
    long allowed = 0;
    for (uint32_t packet = seed; packet < seed + PACKETS; packet++) {
        uint32_t hash = packet * 2654435761u;
        allowed += sessions[(hash ^ hash >> 15) % SESSIONS].quota >= size; // <- slow here
    }
    return allowed;
}

int main(void) {
    for (int i = 0; i < SESSIONS; i++)
        sessions[i].quota = i % 1500;

    long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += count_allowed(round * PACKETS, round);
    printf("%ld\n", total);
    return 0;
}
