// What the parts of the runtime share. probe.c says how it works.
#pragma once
#include "../common/loader.h"
#include "records.h"

#pragma GCC visibility push(hidden)

// The word that a stub pushes is a function's number, with these flags. src/stubs.rs must agree.
enum { UNTIMED = 1 << 30, FUNCTION_MASK = FROM_GENERATED - 1 };

// An entry of a lane's table. Its key is `owner` and `function`.
struct entry {
    struct entry *next;
    const void *owner;
    uint32_t function;
};

// Owned by nothing.
struct function {
    struct entry entry;
    // How many of its calls are under way, and the path of the outermost, which owns the paths of all their callees.
    uint64_t depth;
    struct path *outermost;
    struct times_record *record;
};

// Owned by the caller's path; or, once there are too many, by the calling function.
struct path {
    struct entry entry;
    uint64_t number;
    struct function *function;
    struct path_record *record;
};

// A path, with what it leads to. A probe's time is mostly that of its longest chain of loads, which this cuts short.
struct callee {
    struct path *path;
    struct path_record *record;
    struct function *function;
    struct times_record *times;
};

struct frame {
    // Where the return address is, and what is there for as long as the call lasts.
    uintptr_t *slot, expected;
    struct callee callee;
    int64_t clock;
    // Of its path, and of the path that owns its callees' paths.
    uint32_t number, owner_number;
};

// What a lane last found for a call, by where it came from and where it went.
struct site {
    uintptr_t stub, return_address;
    struct callee callee;
    uint32_t owner_number, word, number, thunk_offset;
};

enum { SITES = 4096 };

// One thread's calls. A signal handler that interrupts a probe finds the lane busy, and uses the `inner` one.
struct lane {
    uintptr_t *busy_slot;
    uint64_t process;
    struct lane_record *record;
    struct frame *top, *frames, *last_frame;
    struct site *sites;
    // What a probe adds to the function that it times, and to its caller, as last measured.
    int64_t inner_ticks, outer_ticks;
    struct entry **table;
    uint64_t table_mask, entries, paths;
    // A signal stack that lies above the thread's own, while a handler is on it.
    uintptr_t high_start, high_bytes;
    // NULL if the records are private, for want of room or for the calibration.
    struct chunk *chunk;
    char *free, *free_end;
    struct block *blocks;
    // Where this thread measures the probes.
    struct lane *test_lane;
    bool is_test;
    struct lane *inner, *next;
    long tid;
    struct path root;
    struct function root_function;
    struct path_record root_record;
};

extern struct arena *arena;

// What each thread has of its own.
struct thread {
    struct lane *lane;
    long voluntary_switches;
    // In a static program, that of the thread whose variables these are.
    uintptr_t fs_base;
};

#ifdef STATIC_PROGRAM
// static.c
struct thread *adopt_thread(void);

HOT uintptr_t fs_base(void) {
    uintptr_t base;
    __asm__ volatile("rdfsbase %0" : "=r"(base));
    return base;
}

HOT struct thread *gs_base(void) {
    struct thread *base;
    __asm__ volatile("rdgsbase %0" : "=r"(base));
    return base;
}

HOT struct thread *own_thread(void) {
    struct thread *thread = gs_base();
    return LIKELY(thread->fs_base == fs_base()) ? thread : adopt_thread();
}
#else
extern __thread struct thread thread_variables;

HOT struct thread *own_thread(void) { return &thread_variables; }
#endif

// The number of this process. The kernel wipes it in the child of a fork.
extern uint64_t *own_process;

// hooks.S
void leave_hook(void), probed_nothing(void);

// probe.c
void start_probes(void);
void open_frame(struct lane *lane, uintptr_t *slot, uintptr_t expected, struct path *path);
// Leaves the time since the last event out.
void restart_clock(struct lane *lane);

// costs.c
void measure_first(void);
void measure_again(struct lane *lane);

// lanes.c
bool start_lanes(void);
struct lane *claim_lane_slowly(uintptr_t *slot);
// Its memory is part of `owner`'s, if there is one.
struct lane *new_test_lane(struct lane *owner);
struct path *add_path(struct lane *lane, struct function *caller, uint32_t function);
bool grow_frames(struct lane *lane);
bool is_on_signal_stack(uintptr_t *start, uintptr_t *bytes);

HOT uint64_t mix(uintptr_t first, uintptr_t second) {
    return (first ^ second << 21) * 0x9e3779b97f4a7c15 >> 40;
}

HOT void *find_entry(const struct lane *lane, const void *owner, uint32_t function) {
    struct entry *entry = lane->table[mix((uintptr_t)owner, function) & lane->table_mask];
    while (entry && (entry->owner != owner || entry->function != function)) entry = entry->next;
    return entry;
}

HOT struct callee callee_of(struct path *path) {
    return (struct callee){path, path->record, path->function, path->function->record};
}

// thunks.c. The unwind table in hooks.S must agree.
enum { THUNKS = 1 << 19, THUNK_BUCKETS = 1 << 16, THUNK_RETURN_OFFSET = 14 };

struct thunk {
    uint8_t code[32];
    uintptr_t body, return_address;
    struct thunk *next;
    uintptr_t padding;
};

extern struct thunk thunks[THUNKS], *thunk_table[THUNK_BUCKETS];
bool start_thunks(void);
struct thunk *add_thunk(uintptr_t body, uintptr_t return_address);

HOT struct thunk **thunk_bucket(uintptr_t body, uintptr_t return_address) {
    return &thunk_table[mix(body, return_address) % THUNK_BUCKETS];
}

static inline void report_trouble(enum trouble trouble) {
    __atomic_fetch_or(&arena->trouble, trouble, __ATOMIC_RELAXED);
}

#pragma GCC visibility pop
