// lifecycle SECONDS: checks that a counter in a shared file stays exact, and that fork, exec, thread exit and a crash
// behave, while there is always work for a burst to run ahead into. Ends by crashing at address 0x10.
#include "common.h"
#include <sys/mman.h>
#include <sys/resource.h>

static void *count(void *counter) {
    for (int step = 0; step < 1000000; step++)
        __atomic_fetch_add((long *)counter, 1, __ATOMIC_RELAXED);
    return NULL;
}

static void *exec_self(void *path) {
    WORK(3000000);
    execl(path, path, "child", (char *)NULL);
    abort();
}

static void report_crash(int signal, siginfo_t *info, void *context) {
    (void)context;
    dprintf(1, "signal %d at %p\n", signal, info->si_addr);
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "child")) {
        WORK(3000000);
        return 42;
    }
    int fd = open("counter", O_RDWR | O_CREAT | O_TRUNC, 0666), status;
    CHECK(fd >= 0 && unlink("counter") == 0 && ftruncate(fd, 4096) == 0);
    long *counter = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), rounds = 0, stored;
    for (double end = seconds(CLOCK_MONOTONIC) + argument(argc, argv, 1, 1); seconds(CLOCK_MONOTONIC) < end; rounds++) {
        pthread_t thread;
        pid_t child = fork();
        if (child == 0) {
            count(counter);
            // Every other time, it is not the first thread that calls exec.
            if (rounds % 2 && pthread_create(&thread, NULL, exec_self, argv[0]) == 0)
                pause();
            exec_self(argv[0]);
        }
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 42);
        CHECK(pthread_create(&thread, NULL, count, counter) == 0);
        count(counter);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    CHECK(pread(fd, &stored, sizeof stored, 0) == sizeof stored && stored == rounds * 3000000);

    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = report_crash, .sa_flags = SA_SIGINFO | SA_RESETHAND}, NULL);
    WORK(30000000);
    long *volatile nowhere = (long *)0x10;
    return (int)*nowhere;
}
