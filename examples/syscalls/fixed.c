// The file is read 64 KiB at a time, 256 records for each system call.
// Build: cc -O2 -g fixed.c -o fixed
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
    unsigned char block[256 * RECORD];
    for (ssize_t size; (size = read(file, block, sizeof block)) > 0;)
        for (ssize_t at = 0; at + RECORD <= size; at += RECORD)
            total += checksum(block + at);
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
