// Maps the memory that generated code lives in and works on, then waits for the test to take over.
#include <signal.h>
#include <sys/mman.h>

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
    mmap((void *)0x10000000, 0x4000, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    mmap((void *)0x20000000, 0x8000, PROT_READ | PROT_WRITE, flags, -1, 0);
    raise(SIGUSR1);
}
