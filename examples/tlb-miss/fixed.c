// The buffers are kept apart from the sessions, so all the quotas fit on a few pages.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { SESSIONS = 8192, PACKETS = 1000000, ROUNDS = 200 };

struct session {
    long quota;
    char *buffer;
};

static struct session sessions[SESSIONS];
static char buffers[SESSIONS][4152];

__attribute__((noinline)) long count_allowed(uint32_t seed, long size) {
    long allowed = 0;
    for (uint32_t packet = seed; packet < seed + PACKETS; packet++) {
        uint32_t hash = packet * 2654435761u;
        allowed += sessions[(hash ^ hash >> 15) % SESSIONS].quota >= size;
    }
    return allowed;
}

int main(void) {
    for (int i = 0; i < SESSIONS; i++)
        sessions[i] = (struct session){i % 1500, buffers[i]};

    long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += count_allowed(round * PACKETS, round);
    printf("%ld\n", total);
    return 0;
}
