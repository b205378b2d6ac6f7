// Totals the traffic in a firewall log by subnet and by port class.
// Build: cc -O2 -g flow_totals.c -o flow_totals
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define LINES 4096
#define INTERVALS 2000

struct flow {
    unsigned octet[4];
    unsigned port;
    unsigned bytes;
};

static char lines[LINES][48];
static uint64_t by_subnet[256];
static uint64_t by_class[2];

static char *put_field(char *p, unsigned value, int width, char separator) {
    for (int i = width - 1; i >= 0; i--) {
        p[i] = (char)('0' + value % 10);
        value /= 10;
    }
    p[width] = separator;
    return p + width + 1;
}

static void write_line(int slot, uint32_t r) {
    char *p = put_field(lines[slot], 10, 2, '.');
    p = put_field(p, 100 + (r >> 26), 3, '.');
    p = put_field(p, 100 + (r >> 12 & 127), 3, '.');
    p = put_field(p, 10 + (r >> 8 & 63), 2, ':');
    p = put_field(p, 1000 + (r >> 19), 4, ' ');
    put_field(p, 10000 + (r >> 16), 5, '\0');
}

static int parse_flow(const char *line, struct flow *f) {
    unsigned *o = f->octet;
    return sscanf(line, "%u.%u.%u.%u:%u %u", o, o + 1, o + 2, o + 3, &f->port, &f->bytes) == 6;
}

static void account(const struct flow *f) {
    by_subnet[f->octet[2] & 255] += f->bytes;
    by_class[f->port >= 1024] += f->bytes;
}

int main(void) {
    uint32_t r = 1;
    for (int t = 0; t < INTERVALS; t++) {
        for (int i = 0; i < LINES; i++) {
            r = r * 1664525u + 1013904223u;
            write_line(i, r);
        }
        for (int i = 0; i < LINES; i++) {
            struct flow f;
            if (!parse_flow(lines[i], &f))
                return EXIT_FAILURE;
            account(&f);
        }
    }
    uint64_t sum = by_class[0] ^ by_class[1];
    for (int i = 0; i < 256; i++)
        sum = sum * 131 + by_subnet[i];
    printf("%016llx\n", (unsigned long long)sum);
    return 0;
}
