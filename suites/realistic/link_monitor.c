// Tallies packets, bytes and traffic classes from the captured headers of two network links.
// Build: cc -O2 -g link_monitor.c -o link_monitor -lpthread
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINKS = 2, PACKETS = 8192, HEADER = 4 };
enum { REPLAYS = 36000 };

struct totals {
    uint32_t packets, bytes, by_class[4];
};

struct link {
    pthread_t thread;
    uint8_t *capture;
    struct totals *totals;
};

__attribute__((noinline)) void account(const uint8_t *capture, size_t n, struct totals *t) {
    for (size_t i = 0; i < n; i++) {
        const uint8_t *header = capture + i * HEADER;
        t->packets++;
        t->bytes += header[2] << 8 | header[3];
        t->by_class[header[1] >> 6]++;
    }
}

static void *watch_link(void *arg) {
    struct link *link = arg;
    for (int r = 0; r < REPLAYS; r++)
        account(link->capture, PACKETS, link->totals);
    return NULL;
}

int main(void) {
    static struct totals totals[LINKS];
    struct link links[LINKS];
    srand(3);
    for (int l = 0; l < LINKS; l++) {
        links[l].capture = malloc(PACKETS * HEADER);
        links[l].totals = &totals[l];
        if (!links[l].capture)
            return 1;
        for (int i = 0; i < PACKETS; i++) {
            uint8_t *header = links[l].capture + i * HEADER;
            int length = 40 + rand() % 1460;
            header[0] = 0x45;
            header[1] = rand();
            header[2] = length >> 8;
            header[3] = length;
        }
    }
    for (int l = 0; l < LINKS; l++)
        if (pthread_create(&links[l].thread, NULL, watch_link, &links[l]))
            return 1;

    uint64_t checksum = 0;
    for (int l = 0; l < LINKS; l++) {
        pthread_join(links[l].thread, NULL);
        checksum = checksum * 31 + totals[l].packets + totals[l].bytes;
        for (int c = 0; c < 4; c++)
            checksum = checksum * 31 + totals[l].by_class[c];
        free(links[l].capture);
    }
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
