// A file is read with one system call for each 256-byte record.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { RECORD = 256, RECORDS = 4096, ROUNDS = 250 };

static uint32_t checksum(const unsigned char *record) {
    uint32_t sum = 0;
    for (int i = 0; i < RECORD; i++)
        sum += record[i] ^ sum >> 8;
    return sum;
}

__attribute__((noinline)) uint64_t scan_file(int file) {
    uint64_t total = 0;
    unsigned char record[RECORD];
    while (read(file, record, RECORD) == RECORD) // <- slow here
        total += checksum(record);
    return total;
}

int main(void) {
    FILE *file = tmpfile();
    if (!file)
        return 1;
    for (int i = 0; i < RECORDS; i++)
        fprintf(file, "%*d\n", RECORD - 1, i);
    fflush(file);

    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        lseek(fileno(file), 0, SEEK_SET);
        total += scan_file(fileno(file));
    }
    printf("%llu\n", (unsigned long long)total);
    fclose(file);
    return 0;
}
