// Loads two plugins by turns, which then get the same address. With -DNAME it is a plugin.
// Usage: reloads COMMAND, which puts the plugin $1 at `current.so`.
#include "common.h"

#include <dlfcn.h>

#ifdef NAME
void NAME(double duration) { BURN(duration); }
void (*work)(double) = NAME;
#else
NOINLINE static void load(const char *command, const char *plugin) {
    char line[256];
    snprintf(line, sizeof line, "set %s; %s", plugin, command);
    CHECK(system(line) == 0);
    void *handle = dlopen("./current.so", RTLD_NOW);
    CHECK(handle);
    (*(void (**)(double))dlsym(handle, "work"))(0.04);
    dlclose(handle);
}

NOINLINE void with_first(const char *command) { load(command, "first.so"); STAY_ON_STACK(); }

NOINLINE void with_other(const char *command) { load(command, "other.so"); STAY_ON_STACK(); }

int main(int argc, char **argv) {
    for (int round = 0; argc > 1 && round < 4; round++) {
        with_first(argv[1]);
        with_other(argv[1]);
    }
    return 0;
}
#endif
