// Runs the markers' reading of counters on a simulated processor and kernel.
#include <assert.h>
#include <stdint.h>
#include <sys/ioctl.h>

enum { FIXED = 1 << 30, METRICS_REGISTER = 1 << 29, WIDTH = 48 };
static uint64_t instructions, cycles, slots[4], resets;

static uint64_t all_slots(void) { return slots[0] + slots[1] + slots[2] + slots[3]; }

static uint64_t read_counter(uint32_t index) {
    if (index == FIXED || index == (FIXED | 1)) return (index == FIXED ? instructions : cycles) & ((1ull << WIDTH) - 1);
    if (index == (FIXED | 3)) return all_slots();
    assert(index == METRICS_REGISTER);
    uint64_t shares = 0;
    for (int category = 0; all_slots() && category < 4; category++) {
        shares |= (slots[category] * 255 + all_slots() / 2) / all_slots() << 8 * category;
    }
    return shares;
}

static int reset(void) { return slots[0] = slots[1] = slots[2] = slots[3] = 0, resets++, 0; }

#define READ_COUNTER read_counter
#define ioctl(file, request, argument) ((void)(file), (void)(argument), reset())
#include "../runtime/markers/counters.h"

// Four slots a cycle, all of one category.
static void run(uint64_t length, int category) { instructions += 2 * length, cycles += length, slots[category] += 4 * length; }

int main(void) {
    static struct perf_event_mmap_page pages[EVENTS];
    const uint32_t indices[EVENTS] = {FIXED, FIXED | 1, FIXED | 3, METRICS_REGISTER};
    struct counters counters = {.last_slots = FEWEST_SLOTS};
    for (int event = 0; event < EVENTS; event++) {
        pages[event] = (struct perf_event_mmap_page){.index = indices[event] + 1, .pmc_width = WIDTH, .offset = 5000};
        pages[event].cap_user_rdpmc = 1;
        counters.pages[event] = &pages[event];
    }
    // The kernel starts a counter just below 0, so it wraps on the way.
    instructions = cycles = (uint64_t)-1500000;
    struct counts counts = {0};
    struct reading reading, outer;
    for (int round = 0; round < 100; round++) {
        run(3000000, 2);
        begin_reading(&counters, &reading);
        run(750000, 0), run(250000, 3);
        end_reading(&counters, &reading, &counts);
        if (round == 0) instructions = cycles = (uint64_t)-3500000;
    }
    assert(counts.instances == 100 && counts.instructions == 200000000 && counts.cycles == 100000000 && resets > 10);
    const int64_t expected[CATEGORIES] = {300, 0, 0, 100};
    for (int category = 0; category < CATEGORIES; category++) {
        int64_t error = (int64_t)counts.slots[category] / 1000000 - expected[category];
        assert(error > -8 && error < 8);
    }

    // An inner instance resets nothing, and gives no shares if it is too small a part of the outer one.
    counts = (struct counts){0};
    begin_reading(&counters, &outer);
    resets = 0;
    run(100000000, 1);
    begin_reading(&counters, &reading);
    run(100000, 0);
    end_reading(&counters, &reading, &counts);
    assert(resets == 0 && counts.instances == 1 && counts.slots[0] == 0 && counts.slots[1] == 0);

    // Nothing is counted if the counters were lent out meanwhile, or may not be read.
    pages[INSTRUCTIONS].time_enabled += 1000;
    end_reading(&counters, &outer, &counts);
    pages[CYCLES].cap_user_rdpmc = 0;
    begin_reading(&counters, &reading);
    end_reading(&counters, &reading, &counts);
    assert(counts.instances == 1 && counters.open_instances == 0);
}
