// sanitized [leak]: for building with a sanitizer. LeakSanitizer stops the threads with ptrace for each check, and
// gives up if another tracer has one. It checks often here, since the one check at exit is brief.
#include "common.h"

int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static void *volatile kept;

static void *allocate(void *unused) {
    for (int count = 0; count < 20000; count++) {
        void *volatile block = malloc(64);
        free(block);
    }
    return unused;
}

int main(int argc, char **argv) {
    for (int round = 0; round < 6; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, allocate, NULL) == 0);
        BURN(0.005);
        CHECK(!__lsan_do_recoverable_leak_check || __lsan_do_recoverable_leak_check() == 0);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    // Many, since a stale pointer can hide the last.
    for (int count = 0; count < 100 && argc > 1 && !strcmp(argv[1], "leak"); count++)
        kept = malloc(64);
    return 0;
}
