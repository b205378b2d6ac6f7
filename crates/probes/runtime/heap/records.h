// The memory that whyslow shares with every process whose heap it tracks, and the shadow that it reads from one.
// src/heap must agree.
//
// The shared part holds only numbers, never a pointer, so nothing that happens to it can crash the program.
#pragma once
#include <stdint.h>

enum { PROCESSES = 1 << 16, SITE_BITS = 22, SITES = 1 << SITE_BITS, NODES = 1 << 23, ROWS = 1 << 23 };
enum trouble { TOO_MANY_STACKS = 1, MISSED_CALLS = 2 };

// A frame under its callers. A node's children form a binary trie, on the bits of the hash of their places.
struct node {
    // A module's number above an address in that module; or, below the innermost frame, OWNER and who counts there.
    uint64_t place;
    uint32_t caller, children, siblings[2], site, unused;
};
// The nodes above all whole stacks, and above all that were cut.
enum { WHOLE = 0, CUT = 1 };
#define OWNER (1ull << 63)

// The calls of one allocating function from one stack, by the threads of one process that share a slot.
struct site {
    uint64_t count, bytes, freed;
    // What was live at its process's peak with this number. If there has been a later one, it is what is live now.
    uint64_t at_peak, peak;
    uint64_t node, function, process;
};

struct process {
    int64_t live, most_live;
    // How many times `most_live` has risen.
    uint64_t peak;
    uint64_t pid, shadow, unused[3];
};

// How to step out of a frame. A row has its first address above its rule.
enum rule_base { UNKNOWN, OUTERMOST, STACK_POINTER, FRAME_POINTER };
#define RULE_BASE(rule) ((rule) & 3)
// How far below the canonical frame address the frame pointer is saved, or 0.
#define RULE_SAVED(rule) (((rule) >> 2 & 255) * 8)
#define RULE_OFFSET(rule) (((rule) >> 10) * 8)
// A module's note.
#define NOTE_NUMBER(note) ((note) >> 48)
#define NOTE_FIRST_ROW(note) ((note) >> 24 & (ROWS - 1))
#define NOTE_ROWS(note) ((note) & (ROWS - 1))

// Sites and processes are numbered from 1, and nodes from CUT + 1.
struct ledger {
    uint64_t process_count, site_count, node_count, trouble, unused[4];
    struct process processes[PROCESSES];
    struct site sites[SITES];
    struct node nodes[NODES];
    uint64_t rows[ROWS];
};

// The shadow says which live block starts where. It has a chunk for each 64 MiB of addresses with one. Blocks of 1 KiB
// or more have an entry for each KiB, and those of 1 MiB or more one for each MiB, so no two share an entry.
enum { CHUNK_BITS = 26, CHUNKS = 1 << (47 - CHUNK_BITS), MEDIUM_BITS = 10, LARGE_BITS = 20 };

struct block {
    uint64_t start, bytes_and_site;
};

struct chunk {
    // A size above a site. Most allocators align to 16 bytes, and then the second half stays untouched.
    uint32_t small[2][1 << (CHUNK_BITS - 4)];
    struct block medium[1 << (CHUNK_BITS - MEDIUM_BITS)], large[1 << (CHUNK_BITS - LARGE_BITS)];
};
