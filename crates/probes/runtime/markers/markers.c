// What whyslow.h and the whyslow-regions crate load when whyslow is there. src/markers.rs must agree with the layout.
//
// The library and the memory that it writes to are one file. Finished instances go into one ring for all threads and
// processes. One that finds it full is still counted.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#include "counters.h"

enum { BOARD_OFFSET = 1 << 20, REGIONS = 1024, NAME_BYTES = 176, RING = 1 << 18 };
// Instances leave this much of the ring to pauses, whose loss would matter more.
enum { KEPT_FOR_PAUSES = 1 << 14, PAUSE = REGIONS, RESUME };

struct region {
    uint64_t hash, length_plus_one, unlisted;
    struct counts counts;
    char name[NAME_BYTES];
};

struct note {
    // Its position plus one, written last.
    uint64_t stamp;
    uint32_t region, tid;
    uint64_t start_ns, end_ns;
};

struct board {
    uint64_t is_attached, start_ns, is_paused, has_too_many_names;
    // Whether to read the counters, and the type of the PMU that has a metrics register, or 0.
    uint64_t has_counters, metrics_pmu;
    _Alignas(64) uint64_t head;
    _Alignas(64) uint64_t tail;
    _Alignas(64) struct region regions[REGIONS];
    struct note ring[RING];
};

// The program keeps this between the two ends of an instance. It has room for twelve words, and ends only one whose
// first is not 0.
struct instance {
    uint64_t start_ns;
    uint32_t region, tid;
    struct reading reading;
};
_Static_assert(sizeof(struct instance) <= 12 * sizeof(uint64_t), "the markers' side has no more room");

struct thread {
    uint32_t tid;
    struct counters counters;
};

static struct board *board;
static pthread_key_t exit_key;
static __thread struct thread own;

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static struct thread *own_thread(void) {
    struct thread *thread = &own;
    if (!thread->tid) {
        thread->tid = (uint32_t)syscall(SYS_gettid);
        if (board->has_counters) {
            open_counters(&thread->counters, (uint32_t)board->metrics_pmu);
            pthread_setspecific(exit_key, &thread->counters);
        }
    }
    return thread;
}

static void thread_exits(void *counters) { close_counters(counters); }

// The kernel leaves the counters' pages out of the child.
static void forked(void) {
    close_metrics_file(&own.counters);
    own = (struct thread){0};
}

static struct region *find_region(const char *name, size_t length) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t index = 0; index < length; index++) hash = (hash ^ (uint8_t)name[index]) * 0x100000001b3;
    hash |= 1;
    for (uint64_t tries = 0; tries < REGIONS; tries++) {
        struct region *region = &board->regions[((hash >> 20) + tries) % REGIONS];
        uint64_t found = __atomic_load_n(&region->hash, __ATOMIC_RELAXED);
        if (!found && __atomic_compare_exchange_n(&region->hash, &found, hash, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            length = length < NAME_BYTES ? length : NAME_BYTES;
            memcpy(region->name, name, length);
            __atomic_store_n(&region->length_plus_one, length + 1, __ATOMIC_RELEASE);
            return region;
        }
        if (found == hash) return region;
    }
    board->has_too_many_names = true;
    return NULL;
}

static bool post(struct note note, uint64_t room) {
    uint64_t position = __atomic_load_n(&board->head, __ATOMIC_RELAXED);
    do {
        if ((int64_t)(position - __atomic_load_n(&board->tail, __ATOMIC_ACQUIRE)) >= (int64_t)room) return false;
    } while (!__atomic_compare_exchange_n(&board->head, &position, position + 1, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    board->ring[position % RING] = note;
    __atomic_store_n(&board->ring[position % RING].stamp, position + 1, __ATOMIC_RELEASE);
    return true;
}

static void begin(struct instance *instance, const char *name, size_t length) {
    struct region *region = __atomic_load_n(&board->is_paused, __ATOMIC_RELAXED) ? NULL : find_region(name, length);
    if (!region) return;
    struct thread *thread = own_thread();
    instance->region = (uint32_t)(region - board->regions);
    instance->tid = thread->tid;
    begin_reading(&thread->counters, &instance->reading);
    instance->start_ns = now_ns();
}

static void end(const struct instance *instance) {
    struct note note = {0, instance->region % REGIONS, instance->tid, instance->start_ns, now_ns()};
    struct region *region = &board->regions[note.region];
    struct thread *thread = own_thread();
    struct counts early = {0};
    bool is_recorded = note.start_ns >= board->start_ns;
    if (thread->tid == note.tid) end_reading(&thread->counters, &instance->reading, is_recorded ? &region->counts : &early);
    if (is_recorded && !post(note, RING - KEPT_FOR_PAUSES)) __atomic_fetch_add(&region->unlisted, 1, __ATOMIC_RELAXED);
}

static void set_paused(int is_paused) {
    if (__atomic_exchange_n(&board->is_paused, !!is_paused, __ATOMIC_RELAXED) == !!is_paused) return;
    post((struct note){0, is_paused ? PAUSE : RESUME, 0, now_ns(), 0}, RING);
}

static const struct markers {
    void (*begin)(struct instance *, const char *, size_t);
    void (*end)(const struct instance *);
    void (*set_paused)(int);
} MARKERS = {begin, end, set_paused};

// Programs are built against this name and table, so a change needs a new name beside it.
__attribute__((visibility("default"))) const struct markers *whyslow_markers_1(const char *own_path) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int file = board ? -1 : open(own_path, O_RDWR | O_CLOEXEC);
    if (file >= 0) {
        void *mapped = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, BOARD_OFFSET);
        close(file);
        if (mapped != MAP_FAILED && !pthread_key_create(&exit_key, thread_exits) && !pthread_atfork(NULL, NULL, forked)) {
            board = mapped;
            board->is_attached = true;
        }
    }
    pthread_mutex_unlock(&lock);
    return board ? &MARKERS : NULL;
}
