// A file is read with one library call for each 16 KiB.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdint.h>
#include <stdio.h>

enum { LINES = 16384, ROUNDS = 700 };

__attribute__((noinline)) uint64_t sum_bytes(FILE *file) {
    uint64_t total = 0;
    unsigned char block[16384];
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        for (size_t at = 0; at < size; at++)
            total += block[at];
    return total;
}

int main(void) {
    FILE *file = tmpfile();
    if (!file)
        return 1;
    for (int i = 0; i < LINES; i++)
        fprintf(file, "%63d\n", i);

    uint64_t total = 0;
    for (int round = 0; round < ROUNDS; round++) {
        rewind(file);
        total += sum_bytes(file);
    }
    printf("%llu\n", (unsigned long long)total);
    fclose(file);
    return 0;
}
