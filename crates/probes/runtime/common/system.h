// System calls, made directly: the C library may be probed itself, and errno must not change.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define RARE __attribute__((noinline, cold))
#define HOT static inline __attribute__((always_inline))
// Keeps the compiler from moving stores past a point where a signal handler would notice.
#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)

enum { PAGE_BYTES = 4096 };

// strings.c
__attribute__((visibility("hidden"))) void *memset(void *start, int byte, size_t bytes);
__attribute__((visibility("hidden"))) void *memcpy(void *start, const void *from, size_t bytes);

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

#define PADDED_CALL(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
// Returns a negated errno on failure.
#define SYSTEM(...) PADDED_CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

// NULL on failure.
static inline void *map_zeros(uintptr_t hint, size_t bytes) {
    long start = SYSTEM(SYS_mmap, hint, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    return start < 0 ? NULL : (void *)start;
}

static inline uint64_t set_signal_mask(uint64_t mask) {
    enum { SET_MASK = 2 };
    uint64_t before = 0;
    SYSTEM(SYS_rt_sigprocmask, SET_MASK, &mask, &before, sizeof mask);
    return before;
}

HOT int64_t ticks(void) { return (int64_t)__builtin_ia32_rdtsc(); }
