// A file is read with one library call for each byte.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>

enum { LINES = 16384, ROUNDS = 700 };

__attribute__((noinline)) uint64_t sum_bytes(FILE *file) {
    uint64_t total = 0;
    for (int byte; (byte = fgetc(file)) != EOF;) // <- slow here
        total += byte;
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
