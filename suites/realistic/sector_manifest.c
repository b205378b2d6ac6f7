// Writes a manifest with the CRC-32 of every sector in successive snapshots of a disk image.
// Build: cc -O2 -g sector_manifest.c -o sector_manifest
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SECTOR = 512, SECTORS = 2048 };
enum { SNAPSHOTS = 290 };

struct entry {
    uint32_t sector, crc;
};

static uint32_t crc_table[256];
static uint8_t disk[SECTORS * SECTOR];
static struct entry entries[SECTORS];

static void init_table(void) {
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t c = i;
        for (int k = 0; k < 8; k++)
            c = c & 1 ? 0xedb88320u ^ (c >> 1) : c >> 1;
        crc_table[i] = c;
    }
}

__attribute__((noinline)) uint32_t crc32(const uint8_t *data, size_t len) {
    uint32_t crc = 0xffffffffu;
    for (size_t i = 0; i < len; i++)
        crc = crc_table[(crc ^ data[i]) & 0xff] ^ (crc >> 8);
    return ~crc;
}

__attribute__((noinline)) int save_manifest(int fd, const struct entry *list, size_t n) {
    if (lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    for (size_t i = 0; i < n; i++) {
        if (write(fd, &list[i], sizeof list[i]) != sizeof list[i])
            return -1;
    }
    return 0;
}

int main(void) {
    FILE *manifest = tmpfile();
    if (!manifest) {
        perror("tmpfile");
        return 1;
    }
    init_table();
    srand(11);
    for (size_t i = 0; i < sizeof disk; i++)
        disk[i] = rand();

    uint64_t checksum = 0;
    for (int snapshot = 0; snapshot < SNAPSHOTS; snapshot++) {
        for (int k = 0; k < 50; k++)
            disk[rand() % sizeof disk] ^= 0x5a;
        for (uint32_t s = 0; s < SECTORS; s++) {
            entries[s] = (struct entry){s, crc32(disk + s * SECTOR, SECTOR)};
            checksum += entries[s].crc;
        }
        if (save_manifest(fileno(manifest), entries, SECTORS) < 0) {
            perror("manifest");
            return 1;
        }
    }
    fclose(manifest);
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
