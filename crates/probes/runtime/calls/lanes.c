// The rare work on a lane: making it, renewing it after a fork, and finding memory for it. Signals wait meanwhile.
#include <errno.h>
#include <linux/prctl.h>
#include <signal.h>
#include <sys/stat.h>

#include "runtime.h"

enum { BLOCK_BYTES = 64 << 10, ALIGNMENT = 64, FIRST_FRAMES = 128, FIRST_TABLE = 512, WIPE_ON_FORK = 18 };
// How many lanes a new thread tries, for one whose thread has ended.
enum { REUSE_TRIES = 4 };

struct block {
    struct block *next;
    size_t bytes;
};

struct arena *arena;
#ifndef STATIC_PROGRAM
__thread struct thread thread_variables;
#endif
uint64_t *own_process;

static struct lane *all_lanes, *reuse_cursor;
static long process_id;
static bool is_in_other_namespace;
static char process_name[16];

// Zeros, which last as long as the lane's thread.
static void *allocate(struct lane *lane, size_t bytes) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if ((size_t)(lane->free_end - lane->free) < bytes) {
        size_t size = bytes + BLOCK_BYTES;
        struct block *block = map_zeros(0, size);
        if (!block) {
            report_trouble(OUT_OF_MEMORY);
            return NULL;
        }
        *block = (struct block){lane->blocks, size};
        lane->blocks = block;
        lane->free = (char *)block + ALIGNMENT;
        lane->free_end = (char *)block + size;
    }
    lane->free += bytes;
    return lane->free - bytes;
}

static struct chunk *take_chunk(uint64_t *index) {
    for (int tries = 0; tries < CHUNKS; tries++) {
        uint64_t use = FREE;
        *index = __atomic_fetch_add(&arena->next_chunk, 1, __ATOMIC_RELAXED) % CHUNKS;
        if (__atomic_compare_exchange_n(&arena->uses[*index], &use, CONTINUES_LANE, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            struct chunk *chunk = (void *)((uint64_t *)arena + FIRST_CHUNK_WORD + *index * CHUNK_WORDS);
            chunk->used_words = sizeof *chunk / 8;
            return chunk;
        }
    }
    report_trouble(OUT_OF_MEMORY);
    return NULL;
}

// whyslow reads up to the first record that has no kind yet.
static void *add_record(struct lane *lane, size_t bytes) {
    uint64_t used = lane->chunk ? lane->chunk->used_words : 0, index;
    if (lane->chunk && used > CHUNK_WORDS - bytes / 8) {
        struct chunk *next = take_chunk(&index);
        if (next) __atomic_store_n(&lane->chunk->next_plus_one, index + 1, __ATOMIC_RELEASE);
        lane->chunk = next;
        used = sizeof *next / 8;
    }
    if (!lane->chunk) return allocate(lane, bytes);
    lane->chunk->used_words = used + bytes / 8;
    return (uint64_t *)lane->chunk + used;
}

static void link_entry(struct entry **table, uint64_t mask, struct entry *entry) {
    struct entry **bucket = &table[mix((uintptr_t)entry->owner, entry->function) & mask];
    entry->next = *bucket;
    *bucket = entry;
}

static void add_entry(struct lane *lane, struct entry *entry, const void *owner, uint32_t function) {
    uint64_t size = lane->table_mask + 1;
    struct entry **larger = ++lane->entries > size / 2 ? allocate(lane, 4 * size * sizeof *larger) : NULL;
    if (larger) {
        for (uint64_t bucket = 0; bucket < size; bucket++) {
            for (struct entry *old = lane->table[bucket], *next; old; old = next) {
                next = old->next;
                link_entry(larger, 4 * size - 1, old);
            }
        }
        lane->table = larger;
        lane->table_mask = 4 * size - 1;
    }
    entry->owner = owner;
    entry->function = function;
    link_entry(lane->table, lane->table_mask, entry);
}

static struct function *find_function(struct lane *lane, uint32_t number) {
    struct function *function = find_entry(lane, NULL, number);
    if (function) return function;
    function = allocate(lane, sizeof *function);
    if (!function || !(function->record = add_record(lane, sizeof *function->record))) return NULL;
    function->record->function = number;
    __atomic_store_n(&function->record->kind, TIMES, __ATOMIC_RELEASE);
    add_entry(lane, &function->entry, NULL, number);
    return function;
}

static struct path *new_path(struct lane *lane, struct function *caller, uint32_t function) {
    bool is_cut = caller != &lane->root_function && __atomic_fetch_add(&arena->paths, 1, __ATOMIC_RELAXED) >= arena->most_paths;
    struct path *path = allocate(lane, sizeof *path);
    if (!path || !(path->function = find_function(lane, function))) return NULL;
    if (!(path->record = add_record(lane, sizeof *path->record))) return NULL;
    path->number = ++lane->paths;
    path->record->function = function;
    path->record->caller = is_cut ? caller->entry.function : caller->outermost->number;
    __atomic_store_n(&path->record->kind, is_cut ? CUT_PATH : PATH, __ATOMIC_RELEASE);
    add_entry(lane, &path->entry, is_cut ? (void *)caller : (void *)caller->outermost, function);
    return path;
}

struct path *add_path(struct lane *lane, struct function *caller, uint32_t function) {
    struct path *path = find_entry(lane, caller, function);
    if (path) return path;
    uint64_t mask = set_signal_mask(~0ull);
    path = new_path(lane, caller, function);
    set_signal_mask(mask);
    restart_clock(lane);
    return path;
}

RARE bool grow_frames(struct lane *lane) {
    uint64_t mask = set_signal_mask(~0ull);
    size_t count = (size_t)(lane->last_frame - lane->frames) + 1;
    struct frame *larger = allocate(lane, 2 * count * sizeof *larger);
    if (larger) {
        lane->frames = memcpy(larger, lane->frames, count * sizeof *larger);
        lane->top = &larger[count - 1];
        lane->last_frame = &larger[2 * count - 1];
    }
    set_signal_mask(mask);
    restart_clock(lane);
    return larger;
}

// Gives a lane new records and no paths. The calls that were open, as they are after a fork, stay so uncounted.
static bool renew(struct lane *lane, bool is_shared) {
    struct frame *old = lane->frames, *old_top = lane->top;
    size_t count = old ? (size_t)(lane->last_frame - old) + 1 : FIRST_FRAMES;
    struct frame *frames = allocate(lane, count * sizeof *frames);
    struct entry **table = allocate(lane, FIRST_TABLE * sizeof *table);
    struct site *sites = allocate(lane, SITES * sizeof *sites);
    uint64_t index = 0;
    lane->chunk = is_shared && frames && table && sites ? take_chunk(&index) : NULL;
    struct lane_record *record = add_record(lane, sizeof *record);
    if (!frames || !table || !sites || !record) return false;
    record->pid = (uint64_t)process_id;
    record->tid = (uint64_t)SYSTEM(SYS_gettid);
    record->process = lane->process = *own_process;
    // The child of a vfork leaves the lane to its parent.
    record->is_foreign = is_in_other_namespace || SYSTEM(SYS_getpid) != process_id;
    SYSTEM(SYS_prctl, PR_GET_NAME, record->name);
    memcpy(record->process_name, process_name, sizeof process_name);
    if (lane->chunk) __atomic_store_n(&arena->uses[index], STARTS_LANE, __ATOMIC_RELEASE);

    lane->record = record;
    lane->sites = sites;
    lane->inner_ticks = is_shared ? arena->inner_ticks : 0;
    lane->outer_ticks = is_shared ? arena->outer_ticks : 0;
    lane->table = table;
    lane->table_mask = FIRST_TABLE - 1;
    lane->entries = lane->paths = 0;
    lane->root.function = &lane->root_function;
    lane->root.record = &lane->root_record;
    lane->root_function.outermost = &lane->root;
    lane->frames = lane->top = frames;
    lane->last_frame = &frames[count - 1];
    *frames = (struct frame){.slot = (uintptr_t *)UINTPTR_MAX, .callee = callee_of(&lane->root)};
    while (old != old_top) {
        old++;
        struct function *caller = lane->top->callee.function;
        uint32_t function = old->callee.path->entry.function;
        struct path *path = find_entry(lane, caller->outermost, function);
        if (!path && !(path = add_path(lane, caller, function))) break;
        open_frame(lane, old->slot, old->expected, path);
    }
    restart_clock(lane);
    return true;
}

static void empty(struct lane *lane) {
    for (struct block *block = lane->blocks, *next; block; block = next) {
        next = block->next;
        SYSTEM(SYS_munmap, block, block->bytes);
    }
    memset(lane, 0, offsetof(struct lane, next));
}

// Nothing tells us when a thread ends, so each new one looks for a lane to take over.
static struct lane *find_lane(void) {
    bool is_vfork_child = SYSTEM(SYS_getpid) != process_id;
    long tid = is_vfork_child ? 0 : SYSTEM(SYS_gettid);
    for (int tries = 0; tries < REUSE_TRIES; tries++) {
        struct lane *lane = __atomic_load_n(&reuse_cursor, __ATOMIC_ACQUIRE);
        if (!lane && !(lane = __atomic_load_n(&all_lanes, __ATOMIC_ACQUIRE))) break;
        __atomic_store_n(&reuse_cursor, lane->next, __ATOMIC_RELEASE);
        long owner = __atomic_load_n(&lane->tid, __ATOMIC_RELAXED);
        // A lane from before a fork may be that of the thread that forked.
        bool is_free = lane->process == *own_process && owner && SYSTEM(SYS_tgkill, process_id, owner, 0) == -ESRCH;
        if (is_free && __atomic_compare_exchange_n(&lane->tid, &owner, tid, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            empty(lane);
            return lane;
        }
    }
    struct lane *lane = map_zeros(0, sizeof *lane);
    if (!lane) return NULL;
    lane->tid = tid;
    lane->next = __atomic_load_n(&all_lanes, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&all_lanes, &lane->next, lane, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return lane;
}

static void start_process(void) {
    struct stat namespace;
    namespace.st_ino = 0;
    SYSTEM(SYS_newfstatat, 0, "/proc/self/ns/pid", &namespace);
    is_in_other_namespace = namespace.st_ino != arena->pid_namespace;
    process_id = SYSTEM(SYS_getpid);
    uint64_t none = 0, number = __atomic_add_fetch(&arena->processes, 1, __ATOMIC_RELAXED);
    __atomic_compare_exchange_n(own_process, &none, number, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

bool start_lanes(void) {
    own_process = map_zeros(0, PAGE_BYTES);
    if (!own_process || SYSTEM(SYS_madvise, own_process, PAGE_BYTES, WIPE_ON_FORK) != 0) return false;
    SYSTEM(SYS_prctl, PR_GET_NAME, process_name);
    start_process();
    return true;
}

struct lane *new_test_lane(struct lane *owner) {
    enum { TEST_LANE_BYTES = SITES * sizeof(struct site) + BLOCK_BYTES };
    struct lane *lane = owner ? allocate(owner, TEST_LANE_BYTES) : map_zeros(0, TEST_LANE_BYTES);
    if (!lane) return NULL;
    lane->free = (char *)lane + PAGE_BYTES;
    lane->free_end = (char *)lane + TEST_LANE_BYTES;
    lane->is_test = true;
    return renew(lane, false) ? lane : NULL;
}

bool is_on_signal_stack(uintptr_t *start, uintptr_t *bytes) {
    stack_t stack = {0, 0, 0};
    SYSTEM(SYS_sigaltstack, 0, &stack);
    *start = (uintptr_t)stack.ss_sp;
    *bytes = stack.ss_size;
    return stack.ss_flags & SS_ONSTACK;
}

// Whether the probe that holds a lane was left for good, by a handler that jumped out.
static bool is_abandoned(const struct lane *lane, const uintptr_t *slot) {
    uintptr_t start, bytes;
    bool is_on_it = is_on_signal_stack(&start, &bytes), was_on_it = (uintptr_t)lane->busy_slot - start < bytes;
    return is_on_it == was_on_it ? slot >= lane->busy_slot : was_on_it;
}

RARE struct lane *claim_lane_slowly(uintptr_t *slot) {
    uint64_t mask = set_signal_mask(~0ull);
    if (!*own_process) start_process();
    struct lane **place = &own_thread()->lane;
    while (*place && (*place)->busy_slot && !is_abandoned(*place, slot)) place = &(*place)->inner;
    struct lane *lane = *place ? *place : (*place = find_lane());
    if (lane && lane->process != *own_process) {
        if (lane->process) lane->tid = SYSTEM(SYS_getpid) == process_id ? SYSTEM(SYS_gettid) : 0;
        if (!renew(lane, true)) lane = NULL;
    }
    if (lane) {
        lane->busy_slot = slot;
    } else {
        report_trouble(OUT_OF_MEMORY);
    }
    set_signal_mask(mask);
    return lane;
}
