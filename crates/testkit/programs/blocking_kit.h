// What the cases of blocking.c are written with.
#pragma once
#include "common.h"
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MILLISECOND 1000000L
#define SECOND 1000000000L
// The kernel's, in bytes, which is less than sizeof(sigset_t).
#define SIGSET_SIZE 8L
// Sent by one side of a case to the other, and blocked at all other times.
#define CASE_SIGNAL (SIGRTMIN + 2)

enum { MAX_LANES = 3, MAX_CASES = 192, PATTERN_SIZE = 1 << 20 };

// What a case or a manner does, and a manner may forbid.
enum { HANDLERS = 1, CHILDREN = 2, TIMERS = 4 };

// What one case keeps in one lane. It is made before the peer is forked, so both sides have it.
typedef struct {
    const struct Case *of;
    int fd[3], ipc;
    long value;
    void *memory;
    _Atomic uint32_t word, other_word;
} Fixture;

// A thread of the program, and the process that answers its calls. Arrays of two have the peer's second.
typedef struct {
    Fixture fixtures[MAX_CASES];
    int count, doorbell[2];
    pid_t tid;
    const char *_Atomic doing;
    atomic_long rounds, signals_sent, signals_received;
    atomic_bool is_ready, is_over, is_quiet;
} Lane;

// One side of one round of a case.
typedef struct {
    Lane *lane;
    Fixture *fixture;
    const int *variant;
    int *fd;
    bool is_peer;
    // The two sides draw the same numbers from this, for as long as they draw alike.
    uint64_t agreed;
    // Of a case in which either side can send: whether this one does.
    bool sends;
    // Of a case with a time-out: whether the peer lets it pass.
    bool expires;
    struct timespec limit;
    clockid_t clock;
    long earliest;
    unsigned char *buffer;
} Turn;

typedef struct Case {
    const char *name;
    // False if the kernel lacks what the case needs.
    bool (*prepare)(Fixture *);
    void (*run)(Turn *);
    enum { PAIRED, ALONE } sides;
    int uses;
    int variant[3];
} Case;

// Shared by all of the processes.
static struct {
    Lane lanes[MAX_LANES];
    atomic_long calls, deadline;
    atomic_bool is_failing, has_failed, has_finished;
    char failure[400];
} *shared;

static pid_t subject;
static bool is_busy, is_witnessed;
// Random bytes, which are what every case sends, and a file of the same.
static unsigned char pattern[PATTERN_SIZE];
static int pattern_file;
static __thread uint64_t own_random;
static __thread const char *doing = "setting up";

// Once there is a witness, it leaves the printing to that, so that it works in the sandbox.
__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...) {
    if (!atomic_exchange(&shared->is_failing, true)) {
        va_list values;
        va_start(values, format);
        int length = snprintf(shared->failure, sizeof shared->failure, "%s: ", doing);
        vsnprintf(shared->failure + length, sizeof shared->failure - length, format, values);
        va_end(values);
        shared->has_failed = true;
        if (!is_witnessed)
            printf("failed %ld %s\n", shared->calls, shared->failure);
    }
    // Exiting would end the thread that is still writing its message.
    while (!shared->has_failed)
        continue;
    _exit(1);
}

static long or_errno(long result) { return result == -1 ? -errno : result; }

static long expect(long result, long least, long most, const char *call, const char *file, int line) {
    shared->calls++;
    if (result < least || result > most)
        fail("%s:%d: %s gave %ld%s, not %s%ld", file, line, call, result, result == -EINTR ? " (EINTR)" : "", least < most ? "up to " : "", most);
    return result;
}

// An error is written as a negative errno.
#define EXPECT(call, wanted) expect(or_errno(call), wanted, wanted, #call, __FILE__, __LINE__)
#define EXPECT_WITHIN(call, least, most) expect(or_errno(call), least, most, #call, __FILE__, __LINE__)
#define EXPECT_ID(call) ((int)EXPECT_WITHIN(call, 0, INT32_MAX))
#define REQUIRE(condition) ((condition) ? (void)0 : fail("%s:%d: %s is false (errno %d)", __FILE__, __LINE__, #condition, errno))

// SplitMix64.
static uint64_t draw(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static long below(uint64_t *state, long limit) { return draw(state) % limit; }

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec span(long nanoseconds) { return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}; }

// Up to about 3 ms. Every order of magnitude is as likely, so that a call follows a sample at any distance.
NOINLINE static void compute(void) {
    long steps = below(&own_random, 1L << (is_busy ? 21 : 10 + below(&own_random, 12)));
    if (below(&own_random, 8))
        WORK(steps);
}

static void nap(long longest) {
    struct timespec length = span(1 + below(&own_random, longest));
    EXPECT(syscall(SYS_nanosleep, &length, NULL), 0);
}

// Now and then keeps the other side waiting, with part of its call done.
static void dawdle(void) {
    if (below(&own_random, 4) == 0)
        nap(MILLISECOND);
}

// Waits for the other side. Not with a futex, whose wake-up can come late, and would end a sigtimedwait with EINTR.
static void meet(Turn *turn) {
    uint64_t one = 1;
    REQUIRE(write(turn->lane->doorbell[!turn->is_peer], &one, sizeof one) == sizeof one);
    REQUIRE(read(turn->lane->doorbell[turn->is_peer], &one, sizeof one) == sizeof one);
}

// The time-out for a call that starts now: short if it is to pass, and otherwise endless in one of two ways.
static struct timespec *time_limit(Turn *turn, clockid_t clock, bool is_absolute) {
    long length = turn->expires ? 1 + below(&own_random, 2 * MILLISECOND) : 1000 * SECOND;
    turn->clock = clock;
    turn->earliest = now(clock) + length;
    turn->limit = span(is_absolute ? turn->earliest : length);
    return turn->expires || below(&own_random, 2) ? &turn->limit : NULL;
}

static struct timespec *timeout(Turn *turn) { return time_limit(turn, CLOCK_MONOTONIC, false); }
static struct timespec *deadline(Turn *turn, clockid_t clock) { return time_limit(turn, clock, true); }

static long timeout_ms(Turn *turn) {
    return timeout(turn) ? turn->limit.tv_sec * 1000 + (turn->limit.tv_nsec + MILLISECOND - 1) / MILLISECOND : -1;
}

// For a time-out that the kernel counts in ticks, from the last one.
static void count_in_ticks(Turn *turn, long length) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    turn->clock = CLOCK_MONOTONIC;
    turn->earliest = now(CLOCK_MONOTONIC_COARSE) + length - tick.tv_nsec;
}

static void require_not_early(Turn *turn) {
    long early = turn->earliest - now(turn->clock);
    if (turn->expires && early > 0)
        fail("timed out %ld ns early", early);
}

#define EXPECT_WAIT(turn, call, if_woken, if_expired) (EXPECT(call, (turn)->expires ? (if_expired) : (if_woken)), require_not_early(turn))

// No call accepts these arguments. A container's filter may give EPERM for one that it does not know.
static bool has_call(long number) { return syscall(number, -1L, -1L, -1L, -1L, -1L, -1L) == -1 && errno != ENOSYS && errno != EPERM; }

static int reopen(int fd, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, flags);
}

static sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static void set_blocked(int signal, bool is_blocked) {
    sigset_t set = only(signal);
    REQUIRE(pthread_sigmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL) == 0);
}

static uint64_t blocked_signals(void) {
    uint64_t mask;
    REQUIRE(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, SIGSET_SIZE) == 0);
    return mask;
}

static uint64_t signal_bit(int signal) { return 1ULL << (signal - 1); }

static long send_signal(Lane *lane, int signal, int value) {
    siginfo_t info = {.si_signo = signal, .si_code = SI_QUEUE};
    info.si_value.sival_int = value;
    return syscall(SYS_rt_tgsigqueueinfo, subject, lane->tid, signal, &info);
}

// The C library's fork may block SIGCHLD for a moment, and one that came then would interrupt another thread.
static pid_t fork_plainly(void) { return EXPECT_ID(syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L)); }
