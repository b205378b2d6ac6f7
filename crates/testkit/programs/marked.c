// A server whose every hundredth query is slow. `marked cost` times an empty region instead.
#include "common.h"
#include "whyslow.h"

NOINLINE void warm_up(void) { BURN(0.1); }
NOINLINE void look_up(void) { WORK(100000); }
NOINLINE void rehash(void) { BURN(0.03); }
NOINLINE void write_log(void) { WORK(100000); }

static void *tick(void *unused) {
    for (int count = 0; count < 1000; count++) {
        WHYSLOW_REGION("tick");
    }
    return unused;
}

static void time_markers(void) {
    enum { COUNT = 3000000 };
    double start = cpu_seconds();
    for (int count = 0; count < COUNT; count++) {
        WHYSLOW_REGION("empty");
        STAY_ON_STACK();
    }
    printf("%f\n", (cpu_seconds() - start) / COUNT * 1e9);
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "cost")) return time_markers(), 0;
    whyslow_pause();
    tick(NULL);
    warm_up();
    whyslow_resume();
    for (int query = 0; query < 500; query++) {
        whyslow_region region;
        whyslow_begin(&region, "query");
        look_up();
        if (query % 100 == 50) rehash();
        whyslow_end(&region);
        write_log();
    }
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, tick, NULL) && !pthread_join(thread, NULL));
    if (!fork()) tick(NULL), _exit(0);
    CHECK(wait(NULL) > 0);
}
