// A router copies each whole packet, and then reads only its header.
// Build: cc -O2 -g slow.c -o slow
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
        unsigned char packet[PACKET];
        memcpy(packet, received[i], PACKET); // <- slow here
        total += checksum(packet);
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
