// privileged COPY: runs COPY, a set-user-ID copy of this program, many times, and fails if it ever lacks its owner's
// rights. The kernel withholds them from a process that is traced as it calls exec, or that has no_new_privs.
#include "common.h"

int main(int argc, char **argv) {
    if (argc == 1)
        return geteuid() == getuid();
    for (int round = 0, status; round < 30; round++) {
        pid_t child = fork();
        if (child == 0) {
            BURN(round * 0.0004);
            execl(argv[1], argv[1], NULL);
            CHECK(!"exec");
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    return 0;
}
