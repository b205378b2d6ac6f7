// Has a timer signal its thread at each scheduler tick, as profilers within a program do.
#include "common.h"
#include <sys/syscall.h>

static volatile int ticks;

static void on_tick(int signal) { ticks += signal; }

NOINLINE void work(void) { BURN(0.4); }

int main(void) {
    signal(SIGPROF, on_tick);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = syscall(SYS_gettid);
    timer_t timer;
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, NULL);
    work();
    return ticks == 0;
}
