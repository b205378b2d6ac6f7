// After each record, a parser moves all the rest of its buffer to the front.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>
#include <string.h>

enum { SIZE = 24576, RECORD = 64, ROUNDS = 10000 };

static unsigned char received[SIZE], buffer[SIZE];

static unsigned checksum(const unsigned char *record) {
    unsigned sum = 0;
    for (int i = 0; i < RECORD; i++)
        sum += record[i] ^ sum >> 8;
    return sum;
}

__attribute__((noinline)) unsigned long parse_records(unsigned char *data, size_t length) {
    unsigned long total = 0;
    while (length >= RECORD) {
        total += checksum(data);
        length -= RECORD;
        memmove(data, data + RECORD, length); // <- slow here
    }
    return total;
}

int main(void) {
    for (int i = 0; i < SIZE; i++)
        received[i] = i % 251;

    unsigned long total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(buffer, received, SIZE);
        total += parse_records(buffer, SIZE);
    }
    printf("%lu\n", total);
    return 0;
}
