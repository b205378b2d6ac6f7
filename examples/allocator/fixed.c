// The items of a list come from one allocation.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>
#include <stdlib.h>

enum { ITEMS = 500, BASKETS = 135000 };

struct item {
    struct item *next;
    long price;
};

__attribute__((noinline)) long price_basket(long basket) {
    struct item *list = NULL;
    struct item *pool = malloc(ITEMS * sizeof *pool);
    if (!pool)
        exit(1);
    for (int i = 0; i < ITEMS; i++) {
        struct item *item = &pool[i];
        *item = (struct item){list, (basket + i) % 100};
        list = item;
    }

    long total = 0;
    while (list) {
        struct item *item = list;
        list = item->next;
        total += item->price;
    }
    free(pool);
    return total;
}

int main(void) {
    long total = 0;
    for (long basket = 0; basket < BASKETS; basket++)
        total += price_basket(basket);
    printf("%ld\n", total);
    return 0;
}
