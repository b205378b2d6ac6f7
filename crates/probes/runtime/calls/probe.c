// What happens when a probed function is entered and left.
//
// Each thread keeps its open calls as frames, and a tree of the call paths that it has seen. Each event reads the
// time-stamp counter once, and charges the ticks since the last one to the innermost frame, less the probes' cost.
//
// The program never depends on the frames (see thunks.c), so they may be found stale later and closed then. A frame
// is stale once the stack has shrunk past its return address, or that has been overwritten. That one rule serves for
// exceptions, panics, longjmp, and the functions whose return is not watched.
//
// A thread can have been off its CPU only in a long gap between events. After such a gap it asks the kernel for its
// CPU time, and what is missing was spent in that gap.
#include <sys/resource.h>
#include <time.h>

#include "runtime.h"

// Above the stack pointer, a stub has its return address, its word, the red zone, and the function's return address.
enum { STUB_WORD = 1, STUB_SLOT = 2 + 128 / 8 };
// From where a stub calls the hook: the way on with no thunk, and the function's first instructions.
enum { STUB_PLAIN_OFFSET = 3, STUB_BODY_OFFSET = 11 };
// A slot this close above a live one is on the same stack, and so can be read.
enum { NEAR_BYTES = 2048 };
enum { LONG_GAPS_IN_A_MS = 200, THREAD_USAGE = 1 };

static int64_t long_gap, inner_ticks, outer_ticks;
static __thread long voluntary_switches;

static int64_t cpu_ns(void) {
    struct timespec time = {0, 0};
    SYSTEM(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Whether the thread has given up its CPU of its own accord since this was last asked.
static bool has_blocked(void) {
    struct rusage usage;
    usage.ru_nvcsw = 0;
    SYSTEM(SYS_getrusage, THREAD_USAGE, &usage);
    long before = voluntary_switches;
    voluntary_switches = usage.ru_nvcsw;
    return usage.ru_nvcsw != before;
}

RARE void restart_clock(struct lane *lane) {
    struct lane_record *record = lane->record;
    int64_t now = ticks(), since = record->last_tick;
    // Time off the CPU that is left out here must not be found in the next gap.
    for (int tries = 0; tries < 2 && now - since > long_gap; tries++) {
        has_blocked();
        record->checked_tick = since = ticks();
        record->checked_cpu_ns = cpu_ns();
        now = ticks();
    }
    record->housekeeping += record->last_tick ? now - record->last_tick : 0;
    record->last_tick = now;
}

// Returns the part of the gap that counts.
RARE static int64_t explain_gap(struct lane *lane, int64_t gap) {
    struct lane_record *record = lane->record;
    int64_t now_ns = cpu_ns(), used_ns = now_ns - record->checked_cpu_ns, rate = arena->ticks_per_ms;
    int64_t away = record->last_tick - record->checked_tick - used_ns / 1000000 * rate - used_ns % 1000000 * rate / 1000000;
    record->checked_tick = record->last_tick;
    record->checked_cpu_ns = now_ns;
    // The CPUs' counters may disagree, and the child of a vfork has a CPU time of its own.
    gap = gap < 0 ? 0 : gap;
    away = used_ns < 0 ? 0 : away > gap ? gap : away;
    if (away > long_gap / 2 && has_blocked()) {
        record->blocked += away;
        lane->top->path->record->self_blocked += away;
    } else if (away > long_gap / 2) {
        record->preempted += away;
        gap -= away;
    }
    restart_clock(lane);
    return gap;
}

HOT void charge(struct lane *lane, int64_t cost) {
    struct lane_record *record = lane->record;
    int64_t now = ticks(), gap = now - record->last_tick;
    record->last_tick = now;
    if (UNLIKELY((uint64_t)gap > (uint64_t)long_gap)) gap = explain_gap(lane, gap);
    record->clock += gap - cost;
    lane->top->path->record->self += gap - cost;
}

HOT struct lane *claim_lane(uintptr_t *slot) {
    struct lane *lane = own_lane;
    if (UNLIKELY(!lane || lane->busy_slot || lane->process != *own_process)) return claim_lane_slowly(slot);
    lane->busy_slot = slot;
    SIGNAL_FENCE();
    return lane;
}

HOT void release_lane(struct lane *lane) {
    lane->record->current_path = lane->top->path->number;
    SIGNAL_FENCE();
    lane->busy_slot = NULL;
}

HOT void push_frame(struct lane *lane, struct frame frame) {
    struct function *function = frame.path->function;
    if (function->depth == 0) {
        function->outermost = frame.path;
        function->record->open_clock = frame.clock;
        function->record->open_blocked = lane->record->blocked;
        function->record->open_path = frame.path->number;
    }
    lane->top[1] = frame;
    // A handler that never returns may cut this short, and must find the frame whole.
    SIGNAL_FENCE();
    function->depth++;
    lane->top++;
}

void open_frame(struct lane *lane, struct frame frame) { push_frame(lane, frame); }

HOT unsigned bucket_of(int64_t length) {
    if (length < 4) return length < 0 ? 0 : (unsigned)length;
    unsigned power = 63 - (unsigned)__builtin_clzll((uint64_t)length);
    unsigned bucket = 4 * (power - 1) + (length >> (power - 2) & 3);
    return bucket < BUCKETS ? bucket : BUCKETS - 1;
}

HOT void close_frame(struct lane *lane) {
    struct frame *frame = lane->top--;
    struct function *function = frame->path->function;
    struct times_record *times = function->record;
    int64_t length = lane->record->clock - frame->clock;
    if (--function->depth == 0) {
        frame->path->record->total += length;
        frame->path->record->total_blocked += lane->record->blocked - times->open_blocked;
        times->open_path = 0;
    }
    times->lengths[bucket_of(length)]++;
    if (length > times->slowest) times->slowest = length;
}

// The root frame's slot is above all others, so it never is.
HOT bool is_stale(const struct frame *frame, const uintptr_t *slot, bool is_tail_call) {
    if (frame->slot <= slot) return frame->slot < slot || !is_tail_call;
    return (uintptr_t)frame->slot - (uintptr_t)slot < NEAR_BYTES && *frame->slot != frame->expected;
}

static bool is_on_high_stack(const struct lane *lane, const uintptr_t *slot) {
    return (uintptr_t)slot - lane->high_start < lane->high_bytes;
}

__attribute__((noinline)) static void close_stale_frames(struct lane *lane, uintptr_t *slot, bool is_tail_call) {
    if (!is_on_high_stack(lane, slot)) {
        while (is_on_high_stack(lane, lane->top->slot)) close_frame(lane);
        lane->high_bytes = 0;
        bool is_handler = lane->top->slot < slot && is_on_signal_stack(&lane->high_start, &lane->high_bytes);
        if (!is_handler || is_on_high_stack(lane, lane->top->slot)) lane->high_bytes = 0;
    }
    while (is_stale(lane->top, slot, is_tail_call) && (!lane->high_bytes || is_on_high_stack(lane, lane->top->slot))) {
        close_frame(lane);
    }
}

// Tail calls that go round in a circle use no stack, and so must use no more frames: the function gets its own back.
static bool rejoin_tail_calls(struct lane *lane, const uintptr_t *slot, const struct function *function) {
    for (struct frame *frame = lane->top; frame->slot == slot; frame--) {
        if (frame->path->function != function) continue;
        while (lane->top != frame) close_frame(lane);
        return true;
    }
    return false;
}

HOT struct thunk *find_thunk(struct lane *lane, uintptr_t body, uintptr_t return_address) {
    struct thunk *thunk = __atomic_load_n(thunk_bucket(body, return_address), __ATOMIC_ACQUIRE);
    while (thunk && (thunk->body != body || thunk->return_address != return_address)) thunk = thunk->next;
    if (UNLIKELY(!thunk)) {
        thunk = add_thunk(body, return_address);
        restart_clock(lane);
    }
    return thunk;
}

RARE static void hear_of_modules(uintptr_t *slot) {
    struct lane *lane = claim_lane(slot);
    if (lane) charge(lane, 0);
    update_modules();
    if (!lane) return;
    restart_clock(lane);
    release_lane(lane);
}

// Replaces the stub's word with the address at which it goes on.
void enter(uintptr_t *stub) {
    uintptr_t *slot = &stub[STUB_SLOT], word = stub[STUB_WORD];
    stub[STUB_WORD] = stub[0] + STUB_PLAIN_OFFSET;
    if (UNLIKELY(word & LOADER)) return hear_of_modules(slot);
    uintptr_t thunk_offset = *slot - (uintptr_t)thunks;
    bool is_tail_call = thunk_offset < sizeof thunks;
    struct lane *lane = claim_lane(slot);
    if (UNLIKELY(!lane)) return;
    charge(lane, outer_ticks);
    if (UNLIKELY(is_stale(lane->top, slot, is_tail_call) || lane->high_bytes)) {
        close_stale_frames(lane, slot, is_tail_call);
    }
    struct function *caller = lane->top->path->function;
    struct path *path = find_entry(lane, caller->outermost, word & FUNCTION_MASK);
    if (UNLIKELY(!path) && !(path = add_path(lane, caller, word & FUNCTION_MASK))) return release_lane(lane);
    path->record->count++;
    if (UNLIKELY(lane->top == lane->last_frame) && !grow_frames(lane)) return release_lane(lane);

    if (UNLIKELY(word & UNTIMED)) {
        if (is_tail_call) *slot = thunks[thunk_offset / sizeof *thunks].return_address;
    } else if (is_tail_call) {
        if (path->function->depth && rejoin_tail_calls(lane, slot, path->function)) return release_lane(lane);
    } else {
        struct thunk *thunk = find_thunk(lane, stub[0] + STUB_BODY_OFFSET, *slot);
        if (LIKELY(thunk)) {
            stub[STUB_WORD] = (uintptr_t)thunk;
            // The thunk's call will write the same, but a signal may come first.
            *slot = (uintptr_t)thunk + THUNK_RETURN_OFFSET;
        }
    }
    push_frame(lane, (struct frame){slot, *slot, path, lane->record->clock});
    release_lane(lane);
}

void leave(uintptr_t *slot) {
    struct lane *lane = claim_lane(slot);
    if (UNLIKELY(!lane)) return;
    charge(lane, inner_ticks);
    struct frame *frame = lane->top;
    // There is none if the function returns a second time, or on another thread.
    while (UNLIKELY(frame->slot != slot) && frame != lane->frames) frame--;
    if (LIKELY(frame != lane->frames)) {
        while (frame[-1].slot == slot) frame--;
        while (lane->top >= frame) close_frame(lane);
    }
    release_lane(lane);
}

static void insert_sorted(int64_t *sorted, int count, int64_t value) {
    volatile int64_t *values = sorted;
    for (; count > 0 && values[count - 1] > value; count--) values[count] = values[count - 1];
    values[count] = value;
}

// Times an empty function, in a lane that nobody reads.
static void measure_costs(void) {
    enum { ROUNDS = 201, CALLS = 256 };
    int64_t inner[ROUNDS], outer[ROUNDS];
    struct lane *lane = own_lane = new_private_lane();
    if (!lane) return;
    probed_nothing();
    struct path *path = find_entry(lane, &lane->root, 0);
    for (int round = 0; path && round < ROUNDS; round++) {
        probed_nothing();
        path->record->self = lane->root_record.self = 0;
        for (int call = 0; call < CALLS; call++) probed_nothing();
        insert_sorted(inner, round, path->record->self / CALLS);
        insert_sorted(outer, round, lane->root_record.self / CALLS);
    }
    own_lane = NULL;
    if (!path) return;
    arena->outer_ticks = outer[ROUNDS / 2];
    __atomic_store_n(&arena->inner_ticks, inner[ROUNDS / 2], __ATOMIC_RELEASE);
}

void calibrate(void) {
    long_gap = arena->ticks_per_ms / LONG_GAPS_IN_A_MS;
    if (!__atomic_load_n(&arena->inner_ticks, __ATOMIC_ACQUIRE)) measure_costs();
    inner_ticks = arena->inner_ticks;
    outer_ticks = arena->outer_ticks;
}
