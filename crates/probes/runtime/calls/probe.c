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
enum { CALLS_A_MEASUREMENT = 1 << 14, LONG_GAPS_IN_A_MS = 200, THREAD_USAGE = 1 };

static int64_t long_gap;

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
    long before = own_thread()->voluntary_switches;
    own_thread()->voluntary_switches = usage.ru_nvcsw;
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
RARE static int64_t explain_gap(struct lane *lane, struct path_record *path, int64_t gap) {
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
        path->self_blocked += away;
    } else if (away > long_gap / 2) {
        record->preempted += away;
        gap -= away;
    }
    restart_clock(lane);
    return gap;
}

// Returns the lane's clock.
HOT int64_t add_time(struct lane_record *record, struct path_record *path, int64_t time) {
    int64_t clock = record->clock += time;
    path->self += time;
    return clock;
}

HOT void charge(struct lane *lane, struct path_record *path, int64_t cost) {
    struct lane_record *record = lane->record;
    int64_t now = ticks(), gap = now - record->last_tick;
    record->last_tick = now;
    if (UNLIKELY((uint64_t)gap > (uint64_t)long_gap)) gap = explain_gap(lane, path, gap);
    add_time(record, path, gap - cost);
}

// Does nothing, and returns false, after a long gap.
HOT bool charge_quickly(struct lane_record *record, struct path_record *path, int64_t cost, int64_t *clock) {
    int64_t now = ticks(), gap = now - record->last_tick;
    if (UNLIKELY((uint64_t)gap > (uint64_t)long_gap)) return false;
    record->last_tick = now;
    *clock = add_time(record, path, gap - cost);
    return true;
}

HOT bool try_to_claim(struct lane *lane, uintptr_t *slot) {
    if (UNLIKELY(!lane) || UNLIKELY(lane->busy_slot) || UNLIKELY(lane->process != *own_process)) return false;
    lane->busy_slot = slot;
    SIGNAL_FENCE();
    return true;
}

HOT struct lane *claim_lane(uintptr_t *slot) {
    struct lane *lane = own_thread()->lane;
    return try_to_claim(lane, slot) ? lane : claim_lane_slowly(slot);
}

HOT void unlock(struct lane *lane) {
    SIGNAL_FENCE();
    lane->busy_slot = NULL;
}

HOT void release_lane(struct lane *lane) {
    lane->record->current_path = lane->top->number;
    unlock(lane);
}

// Returns where else its time of entry goes.
HOT int64_t *push_frame(struct lane *lane, uintptr_t *slot, uintptr_t expected, const struct callee *callee, uint32_t number) {
    struct frame *frame = lane->top + 1;
    struct function *function = callee->function;
    int64_t *entry_clock = &frame->clock;
    frame->slot = slot;
    frame->expected = expected;
    frame->callee = *callee;
    frame->number = frame->owner_number = number;
    if (LIKELY(function->depth == 0)) {
        function->outermost = callee->path;
        entry_clock = &callee->times->open_clock;
        callee->times->open_blocked = lane->record->blocked;
        callee->times->open_path = number;
    } else {
        frame->owner_number = (uint32_t)function->outermost->number;
    }
    // A handler that never returns may cut this short, and must find the frame whole.
    SIGNAL_FENCE();
    function->depth++;
    lane->top = frame;
    return entry_clock;
}

void open_frame(struct lane *lane, uintptr_t *slot, uintptr_t expected, struct path *path) {
    struct callee callee = callee_of(path);
    int64_t *entry_clock = push_frame(lane, slot, expected, &callee, (uint32_t)path->number);
    *entry_clock = lane->top->clock = lane->record->clock;
}

// With no branch, since the lengths of short calls are as good as random.
HOT uint64_t bucket_of(int64_t length) {
    uint64_t bounded = (uint64_t)(length & ~(length >> 63)) & ((1ull << (BUCKETS / 4 + 1)) - 1);
    uint64_t shift = 61 - (uint64_t)__builtin_clzll(bounded | 4);
    return 4 * shift + (bounded >> shift);
}

HOT void close_frame_at(struct lane *lane, int64_t clock) {
    struct frame *frame = lane->top--;
    struct function *function = frame->callee.function;
    struct times_record *times = frame->callee.times;
    int64_t length = clock - frame->clock;
    if (LIKELY(--function->depth == 0)) {
        frame->callee.record->total += length;
        frame->callee.record->total_blocked += lane->record->blocked - times->open_blocked;
        times->open_path = 0;
    }
    times->lengths[bucket_of(length)]++;
    if (UNLIKELY(length > times->slowest)) times->slowest = length;
}

HOT void close_frame(struct lane *lane) { close_frame_at(lane, lane->record->clock); }

// The root frame's slot is above all others, so it never is.
HOT bool is_stale(const struct frame *frame, const uintptr_t *slot, bool is_tail_call) {
    if (UNLIKELY(frame->slot <= slot)) return frame->slot < slot || !is_tail_call;
    bool is_near = (uintptr_t)frame->slot - (uintptr_t)slot < NEAR_BYTES;
    return *(is_near ? frame->slot : &frame->expected) != frame->expected;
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
        if (frame->callee.function != function) continue;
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
    if (lane) charge(lane, lane->top->callee.record, 0);
    update_modules();
    if (!lane) return;
    restart_clock(lane);
    release_lane(lane);
}

HOT struct site *site_of(const struct lane *lane, const uintptr_t *stub) {
    return &lane->sites[(mix(stub[0], stub[STUB_SLOT]) + lane->top->owner_number) % SITES];
}

HOT void go_through(uintptr_t *stub, uintptr_t thunk) {
    stub[STUB_WORD] = thunk;
    // The thunk's call will write the same, but a signal may come first.
    stub[STUB_SLOT] = thunk + THUNK_RETURN_OFFSET;
}

__attribute__((noinline)) static void enter_slowly(uintptr_t *stub) {
    uintptr_t *slot = &stub[STUB_SLOT], word = stub[STUB_WORD];
    stub[STUB_WORD] = stub[0] + STUB_PLAIN_OFFSET;
    if (UNLIKELY(word & LOADER)) return hear_of_modules(slot);
    uintptr_t thunk_offset = *slot - (uintptr_t)thunks;
    bool is_tail_call = thunk_offset < sizeof thunks;
    struct lane *lane = claim_lane(slot);
    if (UNLIKELY(!lane)) return;
    charge(lane, lane->top->callee.record, lane->outer_ticks);
    if (UNLIKELY(is_stale(lane->top, slot, is_tail_call) || lane->high_bytes)) {
        close_stale_frames(lane, slot, is_tail_call);
    }
    // A runtime finds its generated code by the return addresses on the stack, and may move it and rewrite them.
    // Our own test calls come from no module in a static program.
    bool is_from_generated = !(word & UNTIMED) && !is_tail_call && !module_at(*slot) && !lane->is_test;
    uint32_t function = (word & FUNCTION_MASK) | (is_from_generated ? FROM_GENERATED : 0);
    struct function *caller = lane->top->callee.function;
    struct path *path = find_entry(lane, caller->outermost, function);
    if (UNLIKELY(!path) && !(path = add_path(lane, caller, function))) return release_lane(lane);
    if (UNLIKELY(++path->record->count % CALLS_A_MEASUREMENT == 0)) measure_again(lane);
    if (UNLIKELY(lane->top == lane->last_frame) && !grow_frames(lane)) return release_lane(lane);

    if (UNLIKELY(word & UNTIMED)) {
        if (is_tail_call) *slot = thunks[thunk_offset / sizeof *thunks].return_address;
    } else if (is_tail_call) {
        if (path->function->depth && rejoin_tail_calls(lane, slot, path->function)) return release_lane(lane);
    } else if (LIKELY(!is_from_generated)) {
        struct thunk *thunk = find_thunk(lane, stub[0] + STUB_BODY_OFFSET, *slot);
        if (LIKELY(thunk)) {
            struct site *site = site_of(lane, stub);
            // A handler that never returns may cut this short too.
            site->stub = 0;
            SIGNAL_FENCE();
            uint32_t offset = (uint32_t)((char *)thunk - (char *)thunks);
            *site = (struct site){0, *slot, callee_of(path), lane->top->owner_number, (uint32_t)word, (uint32_t)path->number, offset};
            SIGNAL_FENCE();
            site->stub = stub[0];
            go_through(stub, (uintptr_t)thunk);
        }
    }
    open_frame(lane, slot, *slot, path);
    release_lane(lane);
}

__attribute__((noinline)) static void enter_after_long_gap(struct lane *lane, int64_t *entry_clock) {
    struct frame *frame = lane->top;
    charge(lane, frame[-1].callee.record, lane->outer_ticks);
    *entry_clock = frame->clock = lane->record->clock;
    if (entry_clock != &frame->clock) frame->callee.times->open_blocked = lane->record->blocked;
    unlock(lane);
}

// Replaces the stub's word with the address at which it goes on. The usual case takes no branch and makes no call,
// and reads the counter last, since the processor overlaps that only with what comes before it.
void enter(uintptr_t *stub) {
    uintptr_t *slot = &stub[STUB_SLOT];
    struct lane *lane = own_thread()->lane;
    if (UNLIKELY(!try_to_claim(lane, slot))) return enter_slowly(stub);
    struct frame *top = lane->top;
    const struct site *site = site_of(lane, stub);
    // Another library may since have been loaded at the same address, so the word is compared too.
    if (UNLIKELY(site->stub != stub[0]) || UNLIKELY(site->return_address != *slot) ||
        UNLIKELY(site->owner_number != top->owner_number) || UNLIKELY(site->word != stub[STUB_WORD]) ||
        UNLIKELY(is_stale(top, slot, false)) || UNLIKELY(lane->high_bytes) || UNLIKELY(top == lane->last_frame) ||
        UNLIKELY((site->callee.record->count + 1) % CALLS_A_MEASUREMENT == 0)) {
        unlock(lane);
        return enter_slowly(stub);
    }
    site->callee.record->count++;
    go_through(stub, (uintptr_t)thunks + site->thunk_offset);
    int64_t *entry_clock = push_frame(lane, slot, *slot, &site->callee, site->number), clock;
    lane->record->current_path = site->number;
    SIGNAL_FENCE();
    if (UNLIKELY(!charge_quickly(lane->record, top->callee.record, lane->outer_ticks, &clock))) {
        return enter_after_long_gap(lane, entry_clock);
    }
    *entry_clock = top[1].clock = clock;
    unlock(lane);
}

__attribute__((noinline)) static void leave_slowly(uintptr_t *slot) {
    struct lane *lane = claim_lane(slot);
    if (UNLIKELY(!lane)) return;
    charge(lane, lane->top->callee.record, lane->inner_ticks);
    struct frame *frame = lane->top;
    // There is none if the function returns a second time, on another thread, or on a stack that was left.
    while (UNLIKELY(frame->slot != slot) && frame != lane->frames) frame--;
    if (LIKELY(frame != lane->frames)) {
        while (frame[-1].slot == slot) frame--;
        while (lane->top >= frame) close_frame(lane);
    } else if (!(arena->trouble & SWITCHED_STACKS)) {
        report_trouble(SWITCHED_STACKS);
    }
    release_lane(lane);
}

void leave(uintptr_t *slot) {
    struct lane *lane = own_thread()->lane;
    if (UNLIKELY(!try_to_claim(lane, slot))) return leave_slowly(slot);
    const struct frame *top = lane->top;
    int64_t clock;
    bool is_simple = LIKELY(top->slot == slot) && LIKELY(top[-1].slot != slot);
    if (is_simple) lane->record->current_path = top[-1].number;
    if (!is_simple || UNLIKELY(!charge_quickly(lane->record, top->callee.record, lane->inner_ticks, &clock))) {
        unlock(lane);
        return leave_slowly(slot);
    }
    close_frame_at(lane, clock);
    unlock(lane);
}

void start_probes(void) { long_gap = arena->ticks_per_ms / LONG_GAPS_IN_A_MS; }

bool start_runtime(void *shared) {
    arena = shared;
    if (!start_lanes() || !start_thunks()) return false;
    start_probes();
    measure_first();
    return true;
}

void modules_changed(bool has_new_ones) {
    if (has_new_ones) report_trouble(LATE_MODULES);
}
