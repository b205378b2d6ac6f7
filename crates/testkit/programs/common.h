// Shared by the target programs. They measure work in CPU time, so that a busy machine changes nothing.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
// After a call, keeps the compiler from turning it into a jump.
#define STAY_ON_STACK() __asm__ volatile("" ::: "memory")
#define CHECK(condition)                                                                       \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno);  \
            _exit(1);                                                                          \
        }                                                                                      \
    } while (0)

static inline double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline double cpu_seconds(void) { return seconds(CLOCK_THREAD_CPUTIME_ID); }

static inline double argument(int argc, char **argv, int index, double fallback) {
    return argc > index ? atof(argv[index]) : fallback;
}

// Macros, so that the samples fall in the function that uses them.
#define WORK(steps) for (unsigned long step_ = 0, state_ = 1; step_ < (unsigned long)(steps); step_++) { state_ = state_ * state_ + step_; __asm__ volatile("" : "+r"(state_)); }
#define BURN(duration) for (double end_ = cpu_seconds() + (duration); cpu_seconds() < end_;) WORK(200000)
