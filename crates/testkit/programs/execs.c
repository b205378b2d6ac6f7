// execs ROUNDS: while several threads are busy, one of them starts the program again. The last round only works.
#include "common.h"

static char **arguments;

static void *spin(void *unused) {
    for (;;)
        WORK(100000);
    return unused;
}

static void *start_again(void *unused) {
    char rounds[16];
    snprintf(rounds, sizeof rounds, "%d", atoi(arguments[1]) - 1);
    BURN(0.004);
    execl(arguments[0], arguments[0], rounds, (char *)NULL);
    CHECK(!"exec");
    return unused;
}

NOINLINE void last_round(void) { BURN(0.3); }

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(argc == 2);
    arguments = argv;
    if (atoi(argv[1]) == 0) {
        last_round();
        return 0;
    }
    for (int index = 0; index < 2; index++)
        CHECK(pthread_create(&thread, NULL, spin, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, start_again, NULL) == 0);
    spin(NULL);
}
