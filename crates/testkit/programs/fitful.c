// Loads every CPU and the shared cache, then rests, in spells of 0.1 to 1 s, until it is killed.
#include "common.h"

enum { BYTES = 32 << 20, PIECE = 1 << 18 };
static _Atomic int is_on;

static void *load(void *memory) {
    for (size_t at = 0;; at = (at + PIECE) % BYTES) {
        if (is_on)
            memset((char *)memory + at, (int)at, PIECE);
        else
            usleep(5000);
    }
    return NULL;
}

int main(void) {
    for (long cpu = sysconf(_SC_NPROCESSORS_ONLN); cpu > 0; cpu--) {
        pthread_t thread;
        void *memory = malloc(BYTES);
        CHECK(memory && pthread_create(&thread, NULL, load, memory) == 0);
    }
    srand(getpid());
    close(creat("started", 0666));
    for (;; is_on = !is_on)
        usleep(100000 + rand() % 900000);
}
