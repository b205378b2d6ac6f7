// As a library, one busy function called NAME. As a program, loads ./plugin.so and runs it until a `stop` file appears.
#include "common.h"
#ifdef NAME
NOINLINE void NAME(void) { BURN(0.01); }
void entry(void) { NAME(); STAY_ON_STACK(); }
#else
#include <dlfcn.h>

NOINLINE static void in_host(void) { BURN(0.01); }

int main(void) {
    void (*entry)(void) = (void (*)(void))dlsym(dlopen("./plugin.so", RTLD_NOW), "entry");
    CHECK(entry);
    close(creat("started", 0666));
    while (access("stop", F_OK) != 0) {
        entry();
        in_host();
    }
    return 0;
}
#endif
