// Measures what a probe costs, by timing an empty function in a lane that nobody reads.
//
// The cost changes by half with the core's clock and with what its other hardware thread does. So it is measured at the
// start, and again after every so many calls.
#include "runtime.h"

enum { WARMING_CALLS = 8, TIMED_CALLS = 48, FIRST_ROUNDS = 101 };

struct costs {
    int64_t inner, outer;
};

// Zeros if it cannot. No signal handler may run meanwhile, as its calls would be lost.
static struct costs measure(struct lane *test_lane) {
    struct lane *own = own_thread()->lane;
    own_thread()->lane = test_lane;
    test_lane->process = *own_process;
    for (int call = 0; call < WARMING_CALLS; call++) probed_nothing();
    struct path *path = find_entry(test_lane, &test_lane->root, 0);
    struct costs costs = {0, 0};
    if (path) {
        probed_nothing();
        path->record->count = path->record->self = test_lane->root_record.self = 0;
        for (int call = 0; call < TIMED_CALLS; call++) probed_nothing();
        costs = (struct costs){path->record->self / TIMED_CALLS, test_lane->root_record.self / TIMED_CALLS};
    }
    own_thread()->lane = own;
    return costs;
}

static void insert_sorted(volatile int64_t *sorted, int count, int64_t value) {
    for (; count > 0 && sorted[count - 1] > value; count--) sorted[count] = sorted[count - 1];
    sorted[count] = value;
}

void measure_first(void) {
    struct lane *test_lane = __atomic_load_n(&arena->inner_ticks, __ATOMIC_ACQUIRE) ? NULL : new_test_lane(NULL);
    if (!test_lane) return;
    int64_t inner[FIRST_ROUNDS], outer[FIRST_ROUNDS];
    for (int round = 0; round < FIRST_ROUNDS; round++) {
        struct costs costs = measure(test_lane);
        insert_sorted(inner, round, costs.inner);
        insert_sorted(outer, round, costs.outer);
    }
    arena->outer_ticks = outer[FIRST_ROUNDS / 2];
    __atomic_store_n(&arena->inner_ticks, inner[FIRST_ROUNDS / 2], __ATOMIC_RELEASE);
}

// Half of the way to a new measurement. One that met an interrupt moves it only a little.
static int64_t follow(int64_t known, int64_t measured) {
    return (known + (measured < known + known / 2 ? measured : known + known / 2) + 1) / 2;
}

RARE void measure_again(struct lane *lane) {
    uint64_t mask = set_signal_mask(~0ull);
    if (!lane->test_lane) lane->test_lane = new_test_lane(lane);
    struct costs costs = lane->test_lane ? measure(lane->test_lane) : (struct costs){0, 0};
    if (costs.inner > 0) {
        lane->inner_ticks = follow(lane->inner_ticks, costs.inner);
        lane->outer_ticks = follow(lane->outer_ticks, costs.outer);
        __atomic_fetch_add(&arena->measurements, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&arena->inner_sum, lane->inner_ticks, __ATOMIC_RELAXED);
        __atomic_fetch_add(&arena->outer_sum, lane->outer_ticks, __ATOMIC_RELAXED);
    }
    set_signal_mask(mask);
    restart_clock(lane);
}
