// Calls a spread of the C library, each function through lazy binding the first time.
#include <math.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static __thread long total;
static char text[20000], copy[20000];

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int count, char **arguments) {
    raise(SIGUSR1);
    int numbers[40];
    for (int i = 0; i < 40; i++) numbers[i] = rand() % 1000;
    qsort(numbers, 40, sizeof *numbers, by_value);
    memset(text, 'a', 4000 + count * 200);
    memcpy(copy + count, text, 4000 + count * 200);
    for (int i = 0; i < 3; i++) {
        snprintf(text + 4090, 100, "%d %g %Lf %s", numbers[i], exp(sin(i + count)), powl(1.5L, i), *arguments);
        total += strlen(text) + strtod(strchr(text, ' '), NULL) + !strstr(text + 4000, "tour");
        __atomic_fetch_add(&total, memcmp(text, copy + count, 5000), __ATOMIC_SEQ_CST);
        free(strdup(text + 4000));
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    regex_t pattern;
    regcomp(&pattern, "[0-9]+ (a|b)*", REG_EXTENDED);
    total += regexec(&pattern, text + 4080, 0, NULL, 0);
    return total == 0;
}
