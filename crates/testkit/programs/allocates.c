// Allocates known amounts in every way, from threads, a child and a deep stack, and prints what must not change.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noinline)) static
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

enum { ROUNDS = 20000, MEBIBYTE = 1 << 20 };

SITE void *churn(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        void *block = malloc(40);
        KEEP(block);
        free(block);
    }
    return unused;
}

SITE void leak(void) {
    for (int round = 0; round < 3; round++) KEEP(calloc(1000, 5));
}

SITE void grow(void) {
    char *block = NULL;
    for (size_t bytes = 16; bytes <= 16 * MEBIBYTE; bytes *= 2) KEEP(block = realloc(block, bytes));
    volatile size_t too_many = -4096;
    errno = 0;
    printf("refused: %d\n", !realloc(block, too_many) && errno == ENOMEM);
}

SITE void align(void) {
    void *block = NULL;
    if (posix_memalign(&block, 256, 3000) == 0) free(block);
}

// It keeps the middle third, as one does to align a mapping.
SITE void map(void) {
    char *start = mmap(NULL, 3 * MEBIBYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(start, MEBIBYTE);
    munmap(start + 2 * MEBIBYTE, MEBIBYTE);
}

SITE void peak(void) {
    void *block = malloc(200 * MEBIBYTE);
    KEEP(block);
    free(block);
}

// Frames of varying size need the frame pointer.
SITE void descend(int depth) {
    char room[depth % 7 * 16 + 1];
    KEEP(room);
    if (depth) descend(depth - 1); else KEEP(strdup("eleven chars"));
    KEEP(room);
}

SITE void in_child(void *inherited) {
    free(inherited);
    KEEP(malloc(777));
}

SITE void *before_fork(void) {
    void *block = malloc(555);
    KEEP(block);
    return block;
}

int main(void) {
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, churn, NULL);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    peak();
    leak();
    grow();
    align();
    map();
    descend(5);
    descend(1000);
    void *inherited = before_fork();
    fflush(stdout);
    if (fork() == 0) {
        in_child(inherited);
        _exit(0);
    }
    wait(NULL);
    free(inherited);
    return 0;
}
