// Spends time in a signal handler, on an alternate stack, in the vDSO and in a PLT stub.
#include "common.h"

static volatile sig_atomic_t handled;

NOINLINE void in_handler(void) { BURN(0.15); }
NOINLINE void on_alternate_stack(void) { BURN(0.4); }

static void handler(int signal) {
    signal == SIGUSR1 ? in_handler() : on_alternate_stack();
    handled++;
}

NOINLINE void interrupted(int signal) { raise(signal); STAY_ON_STACK(); }

NOINLINE void read_clock(void) {
    for (double end = cpu_seconds() + 0.15; cpu_seconds() < end;)
        for (int count = 0; count < 10000; count++)
            seconds(CLOCK_MONOTONIC_COARSE);
}

NOINLINE void call_library(void) {
    for (double end = cpu_seconds() + 0.2; cpu_seconds() < end;)
        for (int count = 0; count < 100000; count++)
            CHECK(sched_getcpu() >= 0);
}

int main(void) {
    stack_t alternate = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};
    CHECK(sigaltstack(&alternate, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    interrupted(SIGUSR1);
    interrupted(SIGUSR2);
    read_clock();
    call_library();
    return handled != 2;
}
