// clocks KIND: computes for a while with an eye on the clock, and prints what it noticed.
//   watchdog  the gaps of over 10 ms between a worker's heartbeats, and the longest gap in ms
//   frames    how many of 120 frames, at 60 a second, missed their deadline
//   timers    the ticks that a 5 ms timer of real time and a 10 ms timer of CPU time lost
//   sleep     the seconds that one thread slept while another computed
#include "common.h"
#include <sys/time.h>

static volatile sig_atomic_t is_over, real_ticks, cpu_ticks;
static int long_gaps;
static double longest_gap;

static double now(void) { return seconds(CLOCK_MONOTONIC); }

NOINLINE static void step(void) { WORK(50000); }

static void *beat(void *unused) {
    for (double last = now(); !is_over;) {
        step();
        double gap = now() - last;
        last += gap;
        long_gaps += gap > 0.010;
        longest_gap = gap > longest_gap ? gap : longest_gap;
    }
    return unused;
}

// Returns for how long it slept.
NOINLINE static double nap(void) {
    pthread_t worker;
    CHECK(pthread_create(&worker, NULL, beat, NULL) == 0);
    double start = now();
    CHECK(sleep(2) == 0);
    double slept = now() - start;
    is_over = 1;
    CHECK(pthread_join(worker, NULL) == 0);
    return slept;
}

// Each frame is 6 ms of work.
static int late_frames(void) {
    int late = 0;
    double deadline = now();
    for (int frame = 0; frame < 120; frame++) {
        BURN(0.006);
        deadline += 1.0 / 60;
        late += now() > deadline;
        struct timespec until = {(time_t)deadline, (long)((deadline - (double)(time_t)deadline) * 1e9)};
        CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == 0);
    }
    return late;
}

static void tick(int signal) { ++*(signal == SIGALRM ? &real_ticks : &cpu_ticks); }

static void count_ticks(void) {
    struct sigaction action = {.sa_handler = tick, .sa_flags = SA_RESTART};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && sigaction(SIGPROF, &action, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL) == 0);
    double start = now(), cpu_start = cpu_seconds();
    while (now() < start + 1.5025) step();
    printf("%d %d\n", 300 - real_ticks, (int)((cpu_seconds() - cpu_start) * 100) - cpu_ticks);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (strcmp(argv[1], "watchdog") == 0) {
        nap();
        printf("%d %.2f\n", long_gaps, longest_gap * 1e3);
    } else if (strcmp(argv[1], "frames") == 0) {
        printf("%d\n", late_frames());
    } else if (strcmp(argv[1], "timers") == 0) {
        count_ticks();
    } else {
        printf("%.4f\n", nap());
    }
    return 0;
}
