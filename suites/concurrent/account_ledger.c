// Posts transfers between accounts for several tellers and replicates the balances.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ACCOUNTS = 512, TELLERS = 4, TRANSFERS = 850 };

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static long balances[ACCOUNTS];
static long replica[ACCOUNTS];
static atomic_bool closing;

static void send_to_replica(const long *values) {
    memcpy(replica, values, sizeof replica);
    usleep(30000); // round trip to the standby site
}

static void replicate_balances(void) {
    pthread_mutex_lock(&ledger_lock);
    send_to_replica(balances);
    pthread_mutex_unlock(&ledger_lock);
}

static void post_transfer(unsigned from, unsigned to, long cents) {
    pthread_mutex_lock(&ledger_lock);
    balances[from] -= cents;
    balances[to] += cents;
    pthread_mutex_unlock(&ledger_lock);
}

static long read_balance(unsigned account) {
    pthread_mutex_lock(&ledger_lock);
    long cents = balances[account];
    pthread_mutex_unlock(&ledger_lock);
    return cents;
}

static unsigned sign_transfer(unsigned seed) {
    for (unsigned i = 0; i < 200000; i++)
        seed = (seed ^ (seed >> 13) ^ i) * 16777619u;
    return seed;
}

static void *teller(void *arg) {
    unsigned seed = *(unsigned *)arg;
    for (int i = 0; i < TRANSFERS; i++) {
        seed = sign_transfer(seed);
        unsigned from = seed % ACCOUNTS, to = (seed >> 12) % ACCOUNTS;
        if (read_balance(from) >= 500)
            post_transfer(from, to, seed % 500);
    }
    return NULL;
}

static void *replicator(void *arg) {
    while (!closing) {
        replicate_balances();
        usleep(8000);
    }
    return arg;
}

int main(void) {
    pthread_t tellers[TELLERS], standby;
    unsigned seeds[TELLERS];
    for (int i = 0; i < ACCOUNTS; i++)
        balances[i] = 100000;
    pthread_create(&standby, NULL, replicator, NULL);
    for (int i = 0; i < TELLERS; i++) {
        seeds[i] = 17 + i;
        pthread_create(&tellers[i], NULL, teller, &seeds[i]);
    }
    for (int i = 0; i < TELLERS; i++)
        pthread_join(tellers[i], NULL);
    closing = 1;
    pthread_join(standby, NULL);
    long total = 0;
    for (int i = 0; i < ACCOUNTS; i++)
        total += replica[i];
    printf("replicated total %ld\n", total);
    return 0;
}
