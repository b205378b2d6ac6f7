// tracer attach|seize|traceme|self: uses ptrace as debuggers do, and fails if it is refused. A thread can have only one
// tracer. With `self` it asks its own parent to trace it, as programs do to detect a debugger.
#include "common.h"
#include <sys/prctl.h>
#include <sys/ptrace.h>

enum { ROUNDS = 40 };

static void expect_stop(pid_t child, int signal) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == signal);
}

static void trace_busy_child(int seizes) {
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        while (getppid() == parent)
            WORK(1000000);
        _exit(0);
    }
    for (int round = 0; round < ROUNDS; round++) {
        usleep(3000);
        CHECK(seizes ? ptrace(PTRACE_SEIZE, child, 0, 0) == 0 && ptrace(PTRACE_INTERRUPT, child, 0, 0) == 0 : ptrace(PTRACE_ATTACH, child, 0, 0) == 0);
        expect_stop(child, seizes ? SIGTRAP : SIGSTOP);
        CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0);
    }
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

// The tracer sees every signal that its child gets, so it would see one of a profiler's too.
static void trace_willing_child(double delay) {
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        BURN(delay);
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && raise(SIGSTOP) == 0);
        BURN(0.003);
        _exit(0);
    }
    expect_stop(child, SIGSTOP);
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "self")) {
        BURN(0.05);
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        BURN(0.05);
    } else if (!strcmp(argv[1], "traceme")) {
        for (int round = 0; round < ROUNDS / 2; round++)
            trace_willing_child(round * 0.0005);
    } else {
        trace_busy_child(!strcmp(argv[1], "seize"));
    }
    return 0;
}
