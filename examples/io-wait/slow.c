// A journal waits for the disk after every entry.
// Build: cc -O2 -g slow.c -o slow
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ENTRIES = 3500, TRIALS = 80000 };

__attribute__((noinline)) uint64_t simulate(uint64_t first, uint64_t last) {
    uint64_t score = 0;
    for (uint64_t trial = first; trial < last; trial++)
        score += (trial ^ trial >> 7) * 0x9e3779b97f4a7c15u >> 60;
    return score;
}

__attribute__((noinline)) uint64_t write_journal(int file) {
    uint64_t total = 0;
    for (uint64_t entry = 0; entry < ENTRIES; entry++) {
        total += simulate(entry * TRIALS, (entry + 1) * TRIALS);
        if (write(file, &total, sizeof total) != sizeof total)
            exit(1);
        if (fsync(file)) // <- slow here
            exit(1);
    }
    return total;
}

int main(void) {
    char path[] = "/var/tmp/journal-XXXXXX"; // On many systems /tmp is not on a disk.
    int file = mkstemp(path);
    if (file < 0)
        return 1;
    unlink(path);
    printf("%llu\n", (unsigned long long)write_journal(file));
    close(file);
    return 0;
}
