// Counts what allocators hand out and take back.
//
// whyslow patches the start of each such function, wherever it is linked. One that frees is counted on the way in, and
// then runs on. One that allocates is called from `wrapper`, and counted when it returns. An allocator's own calls, as of
// malloc by realloc or of mmap by malloc, have that wrapper in their stacks, and so are known and left out with no state
// that an exception could leave wrong. Nothing here waits for another thread, or for whyslow.
#include <sys/resource.h>

#include "runtime.h"

enum { WIPE_ON_FORK = 18, BATCH_BYTES = 32 << 10 };
// The low bits of a stub's word, by the arguments that a function takes. src/heap/functions.rs must agree.
enum kind { MALLOC, CALLOC, MEMALIGN, POSIX_MEMALIGN, REALLOC, FREE, MMAP, MUNMAP, MREMAP, KINDS = 16 };

// As hooks.S saves them.
struct registers {
    uintptr_t r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax;
};

// What lies between a stub's word and the return address of the function that was called.
struct call {
    // The word, and then where the stub goes on.
    uintptr_t next;
    uintptr_t body, word, first, second, third, fourth, old_block, unused[9];
    uintptr_t return_address;
};

void wrapper(void);

struct ledger *ledger;
struct state *state;
uint64_t module_changes;

bool start_runtime(void *shared) {
    // The shadow would take addresses that the program needs.
    struct rlimit addresses = {0, 0}, data = {0, 0};
    SYSTEM(SYS_prlimit64, 0, RLIMIT_AS, 0, &addresses);
    SYSTEM(SYS_prlimit64, 0, RLIMIT_DATA, 0, &data);
    if (addresses.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY) return false;
    ledger = shared;
    state = map_zeros(0, sizeof *state);
    SYSTEM(SYS_madvise, state, sizeof *state, MADV_NOHUGEPAGE);
    return state && SYSTEM(SYS_madvise, state, sizeof *state, WIPE_ON_FORK) == 0;
}

void modules_changed(bool has_new_ones) {
    (void)has_new_ones;
    module_changes++;
}

RARE static void meet_thread(uintptr_t thread) {
    uintptr_t none = 0;
    if (!__atomic_compare_exchange_n(&state->first_thread, &none, thread, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        state->has_threads = true;
        return;
    }
    uint64_t number = __atomic_add_fetch(&ledger->process_count, 1, __ATOMIC_RELAXED);
    if (number >= PROCESSES) return;
    ledger->processes[number] = (struct process){.pid = SYSTEM(SYS_getpid), .shadow = (uintptr_t)state->chunks};
    state->process = number;
}

HOT struct slot *take_slot(void) {
    uintptr_t thread;
    __asm__("mov %%fs:0, %0" : "=r"(thread));
    if (!state->has_threads && UNLIKELY(thread != state->first_thread)) meet_thread(thread);
    for (uint64_t index = thread * 0x9e3779b97f4a7c15 >> 56, left = state->process ? SLOTS : 0; left > 0; index++, left--) {
        struct slot *slot = &state->slots[index % SLOTS];
        if (!__atomic_exchange_n(&slot->is_taken, 1, __ATOMIC_ACQUIRE)) return slot;
    }
    report_trouble(MISSED_CALLS);
    return NULL;
}

HOT void release(struct slot *slot) { __atomic_store_n(&slot->is_taken, 0, __ATOMIC_RELEASE); }
HOT struct process *own_process(void) { return &ledger->processes[state->process % PROCESSES]; }

// Comes before any change to a site.
HOT void note_peak(struct site *site) {
    uint64_t peak = own_process()->peak;
    if (site->peak == peak) return;
    site->at_peak = site->bytes - site->freed;
    site->peak = peak;
}

// Threads add theirs in batches, or they would all wait for one cache line.
HOT void add_live(struct slot *slot, int64_t bytes) {
    struct process *process = own_process();
    int64_t live;
    if (!state->has_threads) {
        live = process->live += bytes;
    } else if ((uint64_t)((slot->pending += bytes) + BATCH_BYTES) > 2 * BATCH_BYTES) {
        live = __atomic_add_fetch(&process->live, slot->pending, __ATOMIC_RELAXED);
        slot->pending = 0;
    } else {
        return;
    }
    if (live <= process->most_live) return;
    process->most_live = live;
    process->peak++;
}

HOT void count_freed(struct slot *slot, uint64_t block) {
    if (!block) return;
    struct site *site = &ledger->sites[block % SITES];
    note_peak(site);
    // Any thread may free what another's slot counted.
    if (state->has_threads) __atomic_fetch_add(&site->freed, block >> SITE_BITS, __ATOMIC_RELAXED); else site->freed += block >> SITE_BITS;
    add_live(slot, -(int64_t)(block >> SITE_BITS));
}

HOT void count_allocated(struct slot *slot, const struct call *call, uintptr_t fp, uintptr_t start, uint64_t bytes) {
    uint64_t function = call->word / KINDS, owner = OWNER | state->process << 40 | (uint64_t)(slot - state->slots) << 32 | function;
    uint32_t caller = find_stack(slot, (uintptr_t)(call + 1), fp), node = caller == NO_NODE ? NO_NODE : child_of(caller, owner);
    if (node == NO_NODE) return;
    uint32_t *number = &ledger->nodes[node % NODES].site;
    if (UNLIKELY(!*number)) {
        uint64_t next = __atomic_add_fetch(&ledger->site_count, 1, __ATOMIC_RELAXED);
        if (next >= SITES) return report_trouble(TOO_MANY_STACKS);
        ledger->sites[next] = (struct site){.node = caller, .function = function, .process = state->process};
        *number = (uint32_t)next;
    }
    if (!put_block(start, bytes << SITE_BITS | *number % SITES)) return report_trouble(MISSED_CALLS);
    struct site *site = &ledger->sites[*number % SITES];
    note_peak(site);
    site->count++;
    site->bytes += bytes;
    add_live(slot, (int64_t)bytes);
}

HOT uint64_t in_pages(uint64_t bytes) { return (bytes + PAGE_BYTES - 1) & -PAGE_BYTES; }

// Whole mappings, the start of one, or the end of the latest, which is how programs align them.
static void count_unmapped(struct slot *slot, uintptr_t start, uint64_t bytes) {
    uintptr_t end = start + in_pages(bytes);
    for (uint64_t block; start < end && (block = take_block(start)) >> SITE_BITS; start += block >> SITE_BITS) {
        uint64_t left = start + (block >> SITE_BITS) > end ? start + (block >> SITE_BITS) - end : 0;
        if (left) put_block(slot->mapping = end, left << SITE_BITS | block % SITES);
        count_freed(slot, block - (left << SITE_BITS));
    }
    uint64_t latest = start < end && slot->mapping < start ? take_block(slot->mapping) : 0;
    uint64_t trimmed = slot->mapping + (latest >> SITE_BITS) == end ? end - start : 0;
    if (latest) put_block(slot->mapping, latest - (trimmed << SITE_BITS));
    if (latest && trimmed) count_freed(slot, trimmed << SITE_BITS | latest % SITES);
}

// What a stub pushed lies above the registers. `stub` is inside it, as src/stubs.rs shows.
struct entered {
    struct registers registers;
    uintptr_t stub;
    struct call call;
};

void enter(struct entered *entered) {
    const struct registers *registers = &entered->registers;
    struct call *call = &entered->call;
    uintptr_t word = call->next, kind = word % KINDS;
    call->next = entered->stub + 3;
    if (UNLIKELY(word == LOADER)) return update_modules();
    if (is_own_code(call->return_address)) return;
    struct slot *slot;
    if (kind == FREE) {
        // Once the allocator has it, another thread may be given the same address.
        uint64_t block = take_block(registers->rdi);
        if (block && (slot = take_slot())) count_freed(slot, block), release(slot);
    } else if (kind == MUNMAP) {
        if ((slot = take_slot())) count_unmapped(slot, registers->rdi, registers->rsi), release(slot);
    } else {
        call->next = (uintptr_t)wrapper;
        call->body = entered->stub + 11;
        call->word = word;
        call->first = registers->rdi, call->second = registers->rsi, call->third = registers->rdx, call->fourth = registers->rcx;
        call->old_block = kind == REALLOC || kind == MREMAP ? take_block(call->first) : 0;
    }
}

struct left {
    struct registers registers;
    struct call call;
};

void leave(struct left *left, uintptr_t fp) {
    const struct call *call = &left->call;
    uintptr_t start = left->registers.rax;
    uint64_t bytes = call->second, old_block = call->old_block;
    bool has_failed = !start && bytes;
    switch (call->word % KINDS) {
    case MALLOC:
        bytes = call->first;
        break;
    case CALLOC:
        bytes *= call->first;
        break;
    case POSIX_MEMALIGN:
        start = (int)start == 0 ? *(const uintptr_t *)call->first : 0;
        bytes = call->third;
        break;
    case MMAP:
        // A reservation is no memory, and a file's pages are not the heap's.
        if (start == (uintptr_t)MAP_FAILED || (int)call->third == PROT_NONE || !(call->fourth & MAP_ANONYMOUS)) return;
        bytes = in_pages(bytes);
        break;
    case MREMAP:
        has_failed = start == (uintptr_t)MAP_FAILED;
        if (has_failed || !old_block) start = 0;
        bytes = in_pages(call->third);
        break;
    }
    if (has_failed && old_block) put_block(call->first, old_block);
    struct slot *slot = start || (old_block && !has_failed) ? take_slot() : NULL;
    if (!slot) return;
    count_freed(slot, old_block);
    if (call->word % KINDS == MMAP) {
        if (call->fourth & MAP_FIXED) count_unmapped(slot, start, bytes);
        slot->mapping = start;
    }
    if (start) count_allocated(slot, call, fp, start, bytes);
    release(slot);
}
