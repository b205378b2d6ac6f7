// What the parts of the heap's runtime share. allocators.c says how it works.
#pragma once
#include "../common/loader.h"
#include "records.h"

#pragma GCC visibility push(hidden)

enum { SLOTS = 256, RULES = 4096, DEEPEST = 128 };

struct frame {
    uintptr_t sp, address;
    uint32_t node;
};

// What a thread needs while it counts. Threads borrow these, since thread-local memory would come out of their stacks.
struct slot {
    uint32_t is_taken;
    uint64_t module_changes;
    // The change in the process's live bytes that has yet to be added to them.
    int64_t pending;
    // Stack that is known to be mapped.
    uintptr_t readable_start, readable_end;
    // The last mapping that was made, which may be about to be trimmed.
    uintptr_t mapping;
    // The last stack, outermost first.
    uint32_t depth, root;
    struct frame frames[2 * DEEPEST];
    // The frames of a walk that the last stack does not have, innermost first.
    struct {
        uintptr_t sp, address;
        uint64_t place;
    } fresh[DEEPEST];
    struct rule {
        uintptr_t address;
        uint64_t place;
        uint32_t rule;
    } rules[RULES];
};

// A fork wipes it, so a child starts with a heap of its own.
struct state {
    uint64_t process;
    uintptr_t first_thread;
    bool has_threads;
    struct slot slots[SLOTS];
    struct chunk *chunks[CHUNKS];
};

extern struct ledger *ledger;
extern struct state *state;
extern uint64_t module_changes;

enum { NO_NODE = -1u };

static inline void report_trouble(enum trouble trouble) { __atomic_fetch_or(&ledger->trouble, trouble, __ATOMIC_RELAXED); }

HOT bool is_own_code(uintptr_t address) {
    extern const char __ehdr_start[], _etext[];
    return address - (uintptr_t)__ehdr_start < (uintptr_t)(_etext - __ehdr_start);
}

// stacks.c. The node of the stack whose innermost return address lies just below `sp`; NO_NODE inside another call of
// an allocator, or if there are too many.
uint32_t find_stack(struct slot *slot, uintptr_t sp, uintptr_t fp);
uint32_t child_of(uint32_t caller, uint64_t place);

// shadow.c. A block's size is above its site, and 0 is none.
bool put_block(uintptr_t start, uint64_t block);
uint64_t take_block(uintptr_t start);

#pragma GCC visibility pop
