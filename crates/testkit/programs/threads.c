// threads COUNT SECONDS: that many busy threads, each for that much CPU time, and then a busy child process.
#include "common.h"

static double duration;
static pthread_barrier_t start;

NOINLINE void *worker(void *number) {
    char name[16];
    snprintf(name, sizeof name, "worker-%d", (int)(long)number % 1000);
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&start);
    BURN(duration);
    return NULL;
}

NOINLINE void in_child(void) { BURN(duration); }

int main(int argc, char **argv) {
    long count = (long)argument(argc, argv, 1, 4);
    duration = argument(argc, argv, 2, 0.1);
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&start, NULL, count);
    for (long index = 0; index < count; index++)
        CHECK(pthread_create(&threads[index], NULL, worker, (void *)index) == 0);
    for (long index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    if (fork() == 0) {
        in_child();
        _exit(0);
    }
    return wait(NULL) < 0;
}
