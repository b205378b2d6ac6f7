// Counts the records and fields of CSV text, ignoring separators inside quotes.
// Build: cc -O2 -march=x86-64-v3 -mpclmul -g csv_count.c -o csv_count
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 24 * 1024 };
enum { UPLOADS = 750000 };

struct shape {
    uint64_t records, fields;
};

static inline uint64_t find_all(__m256i low, __m256i high, char c) {
    __m256i needle = _mm256_set1_epi8(c);
    uint64_t a = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, needle));
    uint64_t b = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, needle));
    return a | b << 32;
}

static inline uint64_t prefix_xor(uint64_t bits) {
    return _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(bits), _mm_set1_epi8(-1), 0));
}

__attribute__((noinline)) struct shape measure(const char *text, size_t size) {
    struct shape shape = {0, 0};
    uint64_t open = 0;
    for (size_t i = 0; i < size; i += 64) {
        __m256i low = _mm256_load_si256((const __m256i *)(text + i));
        __m256i high = _mm256_load_si256((const __m256i *)(text + i + 32));
        uint64_t quoted = prefix_xor(find_all(low, high, '"')) ^ open;
        uint64_t ends = find_all(low, high, '\n') & ~quoted;
        shape.records += __builtin_popcountll(ends);
        shape.fields += __builtin_popcountll(ends | (find_all(low, high, ',') & ~quoted));
        open = -(quoted >> 63);
    }
    return shape;
}

int main(void) {
    static _Alignas(64) char text[SIZE];
    size_t used = 0;
    srand(17);
    while (used + 100 < SIZE) {
        int id = rand() % 100000, shelf = rand() % 90, price = rand() % 5000;
        used += sprintf(text + used, "%d,\"aisle %d, shelf %d\",%d\n", id, shelf / 6, shelf % 6, price);
    }
    memset(text + used, ' ', SIZE - used);

    uint64_t checksum = 0;
    for (int u = 0; u < UPLOADS; u++) {
        text[used + u % (SIZE - used)] = " ,\n"[u % 3];
        struct shape shape = measure(text, SIZE);
        checksum = checksum * 31 + shape.records * 1000 + shape.fields;
    }
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
