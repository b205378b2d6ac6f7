// Lines of two plain numbers are parsed with sscanf.
// Build: cc -O2 -g slow.c -o slow
#include <stdio.h>

enum { COUNT = 1000, WIDTH = 24, ROUNDS = 26000 };

static char orders[COUNT][WIDTH];

__attribute__((noinline)) unsigned long total_orders(char (*line)[WIDTH], int count) {
    unsigned long total = 0;
    for (int i = 0; i < count; i++) {
        unsigned quantity, price;
        if (sscanf(line[i], "%u,%u", &quantity, &price) == 2) // <- slow here
            total += quantity * price;
    }
    return total;
}

int main(void) {
    for (int i = 0; i < COUNT; i++)
        snprintf(orders[i], WIDTH, "%d,%d", 10 + i % 90, 1000 + i * 37 % 9000);

    unsigned long total = 0;
    for (int round = 0; round < ROUNDS; round++)
        total += total_orders(orders, COUNT - round % 8);
    printf("%lu\n", total);
    return 0;
}
