// Runs a program with fewer rights: confine [nobody] [memlock=BYTES] [fsize=BYTES] [refuse=CALL] [kill=CALL] -- PROGRAM ARG...
// CALL is perf or ptrace. The limits reach only the program and its children.
#include "common.h"
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static void filter(const char *call, unsigned action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, strcmp(call, "perf") ? SYS_ptrace : SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void limit(int resource, const char *text) {
    struct rlimit value = {strtoul(text, NULL, 10), strtoul(text, NULL, 10)};
    CHECK(setrlimit(resource, &value) == 0);
}

int main(int argc, char **argv) {
    int end = 1;
    while (end < argc && strcmp(argv[end], "--"))
        end++;
    // Opened first: the user nobody may not be able to reach it.
    CHECK(end + 1 < argc);
    int program = open(argv[end + 1], O_RDONLY | O_CLOEXEC);
    CHECK(program >= 0);
    for (int index = 1; index < end; index++) {
        const char *option = argv[index];
        if (!strcmp(option, "nobody"))
            CHECK(geteuid() != 0 || (setgroups(0, NULL) == 0 && setgid(65534) == 0 && setuid(65534) == 0));
        else if (!strncmp(option, "memlock=", 8))
            limit(RLIMIT_MEMLOCK, option + 8);
        else if (!strncmp(option, "fsize=", 6))
            limit(RLIMIT_FSIZE, option + 6);
        else if (!strncmp(option, "refuse=", 7))
            filter(option + 7, SECCOMP_RET_ERRNO | EPERM);
        else if (!strncmp(option, "kill=", 5))
            filter(option + 5, SECCOMP_RET_KILL_PROCESS);
        else
            CHECK(!"a known option");
    }
    // A test that runs in a shell's background inherits it ignored.
    signal(SIGINT, SIG_DFL);
    fexecve(program, argv + end + 1, environ);
    CHECK(!"exec");
}
