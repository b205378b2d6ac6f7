// Lines of two plain numbers are parsed with a loop over their digits.
// Build: cc -O2 -g fixed.c -o fixed
#include <stdio.h>

enum { COUNT = 1000, WIDTH = 24, ROUNDS = 26000 };

static char orders[COUNT][WIDTH];

// Moves the text past its digits, and says whether there were any.
static int read_number(const char **text, unsigned *number) {
    const char *start = *text;
    for (*number = 0; **text >= '0' && **text <= '9'; ++*text)
        *number = *number * 10 + (**text - '0');
    return *text > start;
}

__attribute__((noinline)) unsigned long total_orders(char (*line)[WIDTH], int count) {
    unsigned long total = 0;
    for (int i = 0; i < count; i++) {
        unsigned quantity, price;
        const char *text = line[i];
        if (read_number(&text, &quantity) && *text++ == ',' && read_number(&text, &price))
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
