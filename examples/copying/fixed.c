// The router reads each header where it is.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>
#include <string.h>

enum { PACKETS = 16, PACKET = 12288, HEADER = 64, ROUNDS = 400000 };

static unsigned char received[PACKETS][PACKET];

__attribute__((noinline)) unsigned checksum(const unsigned char *header) {
    unsigned sum = 0;
    for (int i = 0; i < HEADER; i++)
        sum += header[i];
    return sum;
}

__attribute__((noinline)) unsigned long route_packets(void) {
    unsigned long total = 0;
    for (int i = 0; i < PACKETS; i++) {
        total += checksum(received[i]);
    }
    return total;
}

int main(void) {
    unsigned long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < PACKETS; i++)
            memcpy(received[i], &round, sizeof round);
        total += route_packets();
    }
    printf("%lu\n", total);
    return 0;
}
