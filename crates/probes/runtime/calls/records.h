// The memory that whyslow shares with every probed process. src/arena.rs reads it, and must agree.
//
// It holds only numbers, never a pointer, so nothing that happens to it can crash the program.
#pragma once
#include <stdint.h>

enum { CHUNKS = 1 << 16, CHUNK_WORDS = 2048, FIRST_CHUNK_WORD = 1 << 17, BUCKETS = 188 };
enum chunk_use { FREE, CONTINUES_LANE, STARTS_LANE };
enum trouble { OUT_OF_MEMORY = 1, OUT_OF_THUNKS = 2, LATE_MODULES = 4, SWITCHED_STACKS = 8 };

struct arena {
    int64_t ticks_per_ms;
    uint64_t pid_namespace;
    int64_t most_paths;
    // What a probe adds to the function that it times, and to its caller. The first process measures them.
    int64_t inner_ticks, outer_ticks;
    uint64_t trouble;
    int64_t paths;
    uint64_t processes, next_chunk;
    // The sums of the later measurements.
    int64_t measurements, inner_sum, outer_sum;
    uint64_t uses[CHUNKS];
};

// Then come records, up to `used_words` from its start.
struct chunk {
    uint64_t next_plus_one, used_words;
};

// The first record of a lane.
struct lane_record {
    uint64_t pid, tid, process;
    // Its ids do not tell whyslow whether it lives.
    uint64_t is_foreign;
    char name[16], process_name[16];
    // Ticks so far, without the probes' and those spent waiting for a CPU; and how many of them it was blocked for.
    int64_t clock, blocked;
    int64_t last_tick;
    uint64_t current_path;
    // When its CPU time was last read, and what that was.
    int64_t checked_tick, checked_cpu_ns;
    // Left out of `clock`, beside the usual cost of each probe.
    int64_t housekeeping, preempted;
};

enum record_kind { PATH = 1, CUT_PATH, TIMES };

// A flag in a record's function: these calls came from generated code.
enum { FROM_GENERATED = 1 << 28 };

// Paths are numbered from 1 in the order of their records.
struct path_record {
    uint32_t kind, function;
    // The path of the caller, or 0. In a cut path, the function.
    uint64_t caller;
    uint64_t count;
    int64_t self, self_blocked, total, total_blocked;
};

struct times_record {
    uint32_t kind, function;
    // The outermost call that is under way, or 0, and the lane's figures when it began.
    uint64_t open_path;
    int64_t open_clock, open_blocked;
    int64_t slowest;
    // Four for each power of two.
    uint64_t lengths[BUCKETS];
};
