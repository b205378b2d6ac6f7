// Totals each account's list of postings per quarter, on two worker threads.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { ACCOUNTS = 60000, POSTINGS = 1800000, WORKERS = 2, QUARTERS = 8 };

typedef struct Posting {
    int64_t cents;
    uint16_t day;
    uint8_t reversed;
    char memo[53];
    struct Posting *next;
} Posting;

typedef struct {
    char holder[40];
    Posting *postings;
    int64_t balance;
} Account;

typedef struct {
    Account *first, *last;
    long overdrawn;
} Job;

static void post(Account *account, int64_t cents, uint16_t day, int reversed) {
    Posting *p = malloc(sizeof *p);
    if (!p) abort();
    *p = (Posting){cents, day, (uint8_t)reversed, "card payment", account->postings};
    account->postings = p;
}

static Account *load_accounts(void) {
    Account *accounts = calloc(ACCOUNTS, sizeof *accounts);
    if (!accounts) abort();
    uint64_t seed = 11;
    for (int i = 0; i < POSTINGS; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        int64_t cents = (int64_t)((seed >> 12) % 20000) - 9000;
        post(&accounts[(seed >> 33) % ACCOUNTS], cents, (uint16_t)(i / 2500), i % 53 == 0);
    }
    return accounts;
}

static int64_t quarter_total(const Account *account, int quarter) {
    int64_t total = 0;
    for (const Posting *p = account->postings; p; p = p->next)
        if (p->day / 90 == quarter && !p->reversed) total += p->cents;
    return total;
}

static void *run_job(void *arg) {
    Job *job = arg;
    long overdrawn = 0;
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        for (Account *a = job->first; a < job->last; a++) {
            a->balance += quarter_total(a, quarter);
            overdrawn += a->balance < 0;
        }
    }
    job->overdrawn = overdrawn;
    return NULL;
}

int main(void) {
    Account *accounts = load_accounts();
    fprintf(stderr, "loaded %d postings\n", POSTINGS);
    pthread_t threads[WORKERS];
    Job jobs[WORKERS];
    for (int w = 0; w < WORKERS; w++) {
        jobs[w] = (Job){accounts + w * ACCOUNTS / WORKERS, accounts + (w + 1) * ACCOUNTS / WORKERS, 0};
        if (pthread_create(&threads[w], NULL, run_job, &jobs[w])) abort();
    }
    long overdrawn = 0;
    for (int w = 0; w < WORKERS; w++) {
        pthread_join(threads[w], NULL);
        overdrawn += jobs[w].overdrawn;
    }
    printf("%ld overdrawn statements\n", overdrawn);
    return 0;
}
