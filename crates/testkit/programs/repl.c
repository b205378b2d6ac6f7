// repl: reads lines from its terminal and survives Ctrl-C, as an interpreter does. It computes while it waits.
// It answers `who` with its id, its parent's and whether it is in the foreground, and exits with 7 on `quit`.
#include "common.h"
#include <poll.h>

static void on_interrupt(int signal) { CHECK(signal == SIGINT && write(STDOUT_FILENO, "interrupted\n", 12) == 12); }

NOINLINE static void evaluate(void) { WORK(1000000); }

int main(void) {
    signal(SIGINT, on_interrupt);
    BURN(0.1);
    for (char line[64];;) {
        evaluate();
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 2) < 1)
            continue;
        long length = read(STDIN_FILENO, line, sizeof line);
        CHECK(length > 0);
        if (length == 5 && !memcmp(line, "quit\n", 5))
            return 7;
        dprintf(STDOUT_FILENO, "repl %d %d %d\n", getpid(), getppid(), tcgetpgrp(STDIN_FILENO) == getpgrp());
    }
}
