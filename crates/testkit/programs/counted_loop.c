// counted_loop ROUNDS [THREADS]: each thread runs two instructions a round, and nothing else depends on ROUNDS.
#include <pthread.h>
#include <stdlib.h>

static void *spin(void *rounds) {
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#endif
    return rounds;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    void *rounds = (void *)atol(argv[1]);
    pthread_t others[8];
    int count = argc > 2 ? (atoi(argv[2]) - 1) % 8 : 0;
    for (int i = 0; i < count; i++) pthread_create(&others[i], NULL, spin, rounds);
    spin(rounds);
    for (int i = 0; i < count; i++) pthread_join(others[i], NULL);
    return 0;
}
