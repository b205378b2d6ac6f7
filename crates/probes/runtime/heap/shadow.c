// Remembers each live block's size and site, at a place that its address gives. A block has one owner at a time, so
// this needs no lock, and a program that keeps its blocks close together keeps their entries so too.
#include "runtime.h"

RARE static struct chunk *add_chunk(struct chunk **entry) {
    long start = SYSTEM(SYS_mmap, 0, sizeof(struct chunk), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (start < 0) return NULL;
    SYSTEM(SYS_madvise, start, sizeof(struct chunk), MADV_DONTFORK);
    SYSTEM(SYS_madvise, start, sizeof(struct chunk), MADV_DONTDUMP);
    SYSTEM(SYS_madvise, start, sizeof(struct chunk), MADV_NOHUGEPAGE);
    struct chunk *known = NULL;
    if (__atomic_compare_exchange_n(entry, &known, (struct chunk *)start, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) return (struct chunk *)start;
    SYSTEM(SYS_munmap, start, sizeof(struct chunk));
    return known;
}

HOT uintptr_t within(uintptr_t address) { return address & ((1 << CHUNK_BITS) - 1); }
HOT uint32_t *small_entry(struct chunk *chunk, uintptr_t start) { return &chunk->small[start >> 3 & 1][within(start) >> 4]; }

bool put_block(uintptr_t start, uint64_t block) {
    struct chunk **entry = &state->chunks[(start >> CHUNK_BITS) % CHUNKS], *chunk = *entry;
    if (UNLIKELY(!chunk) && !(chunk = add_chunk(entry))) return false;
    uint64_t bytes = block >> SITE_BITS;
    if (LIKELY(bytes < 1 << MEDIUM_BITS)) {
        *small_entry(chunk, start) = (uint32_t)block;
    } else if (bytes < 1 << LARGE_BITS) {
        chunk->medium[within(start) >> MEDIUM_BITS] = (struct block){start, block};
    } else {
        chunk->large[within(start) >> LARGE_BITS] = (struct block){start, block};
    }
    return true;
}

uint64_t take_block(uintptr_t start) {
    struct chunk *chunk = state->chunks[(start >> CHUNK_BITS) % CHUNKS];
    if (!chunk) return 0;
    uint32_t *small = small_entry(chunk, start), found = *small;
    if (LIKELY(found)) return *small = 0, found;
    struct block *block = &chunk->medium[within(start) >> MEDIUM_BITS];
    if (block->start != start) block = &chunk->large[within(start) >> LARGE_BITS];
    if (block->start != start) return 0;
    block->start = 0;
    return block->bytes_and_site;
}
