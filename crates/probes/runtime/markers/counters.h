// Reads a thread's hardware counters in user space, with rdpmc. Elsewhere than on x86-64 it counts nothing.
#pragma once
#include <errno.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// A test supplies a processor of its own.
#ifndef READ_COUNTER
#ifdef __x86_64__
#define READ_COUNTER(index) __builtin_ia32_rdpmc((int)(index))
#else
#define READ_COUNTER(index) 0
#endif
#endif

enum { INSTRUCTIONS, CYCLES, SLOTS, METRICS, EVENTS };
enum { SLOTS_CONFIG = 0x0400, RETIRING_CONFIG = 0x8000, CATEGORIES = 4 };
// The metrics register has 8-bit shares of all the slots since its reset. An instance must be a large enough part of
// those to show in them, and long enough to be worth a reset.
enum { LEAST_PART_OF_SLOTS = 32, RESET_AFTER_INSTANCES = 4, FEWEST_SLOTS = 100000 };

struct counters {
    volatile struct perf_event_mmap_page *pages[EVENTS];
    // The other descriptors are closed, since a mapping keeps its event. This one resets the metrics.
    int metrics_file;
    uint64_t metrics_id, last_slots, open_instances;
};

struct reading {
    uint64_t values[EVENTS];
    // For each of the two groups, one more than the time for which it has lacked its counters; 0 if it does now.
    uint64_t absences[2];
};

struct counts {
    uint64_t instances, instructions, cycles, slots[CATEGORIES];
};

static inline int open_event(struct counters *counters, int event, uint32_t type, uint64_t config, int leader) {
    struct perf_event_attr attr = {.type = type, .size = sizeof attr, .config = config, .exclude_kernel = 1, .exclude_hv = 1};
    attr.read_format = PERF_FORMAT_GROUP;
    int file = (int)syscall(SYS_perf_event_open, &attr, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
    void *page = file < 0 ? MAP_FAILED : mmap(NULL, (size_t)getpagesize(), PROT_READ, MAP_SHARED, file, 0);
    counters->pages[event] = page == MAP_FAILED ? NULL : page;
    return file;
}

static inline void open_counters(struct counters *counters, uint32_t metrics_pmu) {
    int programs_errno = errno;
    int leader = open_event(counters, INSTRUCTIONS, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, -1);
    if (leader >= 0) {
        close(open_event(counters, CYCLES, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, leader));
        close(leader);
    }
    if (metrics_pmu && (leader = open_event(counters, SLOTS, metrics_pmu, SLOTS_CONFIG, -1)) >= 0) {
        close(open_event(counters, METRICS, metrics_pmu, RETIRING_CONFIG, leader));
        counters->metrics_file = leader;
        ioctl(leader, PERF_EVENT_IOC_ID, &counters->metrics_id);
    }
    counters->last_slots = FEWEST_SLOTS;
    errno = programs_errno;
}

// The program may have closed it, and used its number again.
static inline void close_metrics_file(const struct counters *counters) {
    uint64_t id = 0;
    if (counters->metrics_id && !ioctl(counters->metrics_file, PERF_EVENT_IOC_ID, &id) && id == counters->metrics_id) {
        close(counters->metrics_file);
    }
}

static inline void close_counters(struct counters *counters) {
    for (int event = 0; event < EVENTS; event++) {
        if (counters->pages[event]) munmap((void *)counters->pages[event], (size_t)getpagesize());
    }
    close_metrics_file(counters);
    *counters = (struct counters){0};
}

// Returns the absence, as `reading` has it. The slots and the metrics are used as the registers have them.
static inline uint64_t read_event(const struct counters *counters, int event, struct reading *reading) {
    volatile struct perf_event_mmap_page *page = counters->pages[event];
    while (page) {
        uint32_t sequence = page->lock, index = page->index;
        if (!index || !page->cap_user_rdpmc) break;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        uint64_t value = READ_COUNTER(index - 1), absence = page->time_enabled - page->time_running + 1;
        unsigned unused_bits = (64 - page->pmc_width) & 63;
        if (event < SLOTS) value = (uint64_t)(page->offset + ((int64_t)(value << unused_bits) >> unused_bits));
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        reading->values[event] = value;
        if (page->lock == sequence) return absence;
    }
    return 0;
}

static inline void read_group(const struct counters *counters, int leader, struct reading *reading) {
    uint64_t absence = read_event(counters, leader, reading);
    reading->absences[leader / 2] = absence && read_event(counters, leader + 1, reading) ? absence : 0;
}

static inline void begin_reading(struct counters *counters, struct reading *reading) {
    read_group(counters, SLOTS, reading);
    // A reset would spoil the instances that enclose this one.
    if (counters->open_instances++ == 0 && reading->absences[SLOTS / 2] && counters->last_slots >= FEWEST_SLOTS &&
        reading->values[SLOTS] > RESET_AFTER_INSTANCES * counters->last_slots) {
        ioctl(counters->metrics_file, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP);
        read_group(counters, SLOTS, reading);
    }
    read_group(counters, INSTRUCTIONS, reading);
}

static inline bool was_present(const struct reading *before, const struct reading *after, int leader) {
    return after->absences[leader / 2] && after->absences[leader / 2] == before->absences[leader / 2];
}

static inline int64_t slots_of(const struct reading *reading, int category) {
    return (int64_t)((reading->values[METRICS] >> 8 * category & 0xff) * reading->values[SLOTS] / 0xff);
}

// Adds what was counted, unless the counters were lent to other events meanwhile.
static inline void end_reading(struct counters *counters, const struct reading *before, struct counts *counts) {
    struct reading after;
    read_group(counters, INSTRUCTIONS, &after);
    read_group(counters, SLOTS, &after);
    counters->open_instances -= counters->open_instances > 0;
    if (!was_present(before, &after, INSTRUCTIONS)) return;
    __atomic_fetch_add(&counts->instances, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&counts->instructions, after.values[INSTRUCTIONS] - before->values[INSTRUCTIONS], __ATOMIC_RELAXED);
    __atomic_fetch_add(&counts->cycles, after.values[CYCLES] - before->values[CYCLES], __ATOMIC_RELAXED);
    if (!was_present(before, &after, SLOTS) || after.values[SLOTS] <= before->values[SLOTS]) return;
    counters->last_slots = after.values[SLOTS] - before->values[SLOTS];
    if (counters->last_slots * LEAST_PART_OF_SLOTS < after.values[SLOTS]) return;
    for (int category = 0; category < CATEGORIES; category++) {
        // Rounding can make one negative. It must stay so, for the errors to cancel in the sum.
        int64_t slots = slots_of(&after, category) - slots_of(before, category);
        __atomic_fetch_add(&counts->slots[category], (uint64_t)slots, __ATOMIC_RELAXED);
    }
}
