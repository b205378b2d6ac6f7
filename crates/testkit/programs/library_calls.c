// A program and, with LIBRARY, its libraries. Two call functions of the first, and the third is for dlopen.
#include <dlfcn.h>

#include "common.h"

void only_from_program(void), through_table(void), directly(void), from_neighbour(void), neighbour(void);
void called_back(void);

#if LIBRARY == 1
static volatile int turns;
NOINLINE void through_table(void) { turns += 1; }
NOINLINE __attribute__((visibility("protected"))) void directly(void) { turns += 2; }
void from_neighbour(void) { turns += 3; }
void only_from_program(void) { through_table(), directly(); }
#elif LIBRARY == 2
void neighbour(void) { from_neighbour(); }
#elif LIBRARY == 3
__attribute__((constructor)) static void start(void) { called_back(); STAY_ON_STACK(); }
#else
NOINLINE void called_back(void) { usleep(1); }

int main(int argc, char **argv) {
    only_from_program(), through_table(), directly(), from_neighbour(), neighbour();
    if (argc > 1) CHECK(dlopen(argv[1], RTLD_NOW));
}
#endif
