// One function holds a lock across a sleep. Others hold it briefly, and a bystander holds another lock all along.
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t journal = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t prices = PTHREAD_RWLOCK_INITIALIZER;
static volatile int is_done, quotes;

__attribute__((noinline)) static void reload(void) {
    pthread_rwlock_wrlock(&prices);
    usleep(30000);
    pthread_rwlock_unlock(&prices);
    usleep(1000);
}

__attribute__((noinline)) static void *quote(void *unused) {
    while (!is_done) {
        pthread_rwlock_rdlock(&prices);
        quotes++;
        pthread_rwlock_unlock(&prices);
        usleep(200);
    }
    return unused;
}

__attribute__((noinline)) static void *stand_by(void *unused) {
    pthread_mutex_lock(&journal);
    while (!is_done) usleep(100000);
    pthread_mutex_unlock(&journal);
    return unused;
}

int main(void) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, index ? quote : stand_by, NULL);
    for (volatile long step = 0; step < 100000000; step++) {}
    for (int round = 0; round < 50; round++) reload();
    is_done = 1;
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    return 0;
}
