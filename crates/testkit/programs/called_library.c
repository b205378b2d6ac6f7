// What called.c loads with dlopen.
#include "common.h"

static volatile long total;

NOINLINE void plugin_add(long value) { total += value; }
__attribute__((constructor)) static void plugin_start(void) { plugin_add(0); }

long plugin_sum(long count) {
    for (long value = 0; value < count; value++) plugin_add(value);
    return total;
}
