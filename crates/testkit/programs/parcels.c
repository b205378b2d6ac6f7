// Misses on two types of one size, which are allocated by turns.
#include <stdio.h>
#include <stdlib.h>

struct depot {
    char name[120];
    long fee;
};

struct parcel {
    struct parcel *next;
    char address[104];
    struct depot *depot;
    long weight;
};

enum { COUNT = 1 << 19 };

__attribute__((noinline)) static struct depot *open_depot(long fee) {
    struct depot *depot = calloc(1, sizeof *depot);
    depot->fee = fee;
    return depot;
}

__attribute__((noinline)) static struct parcel *wrap(struct depot *depot) {
    struct parcel *parcel = calloc(1, sizeof *parcel);
    parcel->depot = depot;
    return parcel;
}

__attribute__((noinline)) static long walk(const struct parcel *parcel, long steps) {
    long sum = 0;
    for (; steps > 0; steps--, parcel = parcel->next) sum += parcel->weight;
    return sum;
}

int main(void) {
    static struct parcel *all[COUNT];
    for (long index = 0; index < COUNT; index++) {
        long other = rand() % (index + 1);
        all[index] = all[other];
        all[other] = wrap(open_depot(index));
    }
    for (long index = 0; index < COUNT; index++) all[index]->next = all[(index + 1) % COUNT];
    printf("%ld\n", walk(all[0], 16L * COUNT));
    return 0;
}
