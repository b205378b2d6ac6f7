// The runtime's start in a static program, and each thread's variables there. src/image.rs lays it out.
//
// Such a program has no room for another module's thread-local variables, and none at all until its C library has started.
// But it has no use for the GS base, so that points to them. A new thread inherits that base with an FS base of its own,
// which tells it to take new variables.
#ifndef STATIC_PROGRAM
#define STATIC_PROGRAM
#endif
#include "runtime.h"

// By id, which no two living threads share. The kernel has no higher ones, and only the pages in use take memory.
enum { THREAD_IDS = 1 << 22 };
static struct thread threads[THREAD_IDS];

RARE struct thread *adopt_thread(void) {
    uint64_t mask = set_signal_mask(~0ull);
    struct thread *thread = &threads[SYSTEM(SYS_gettid) % THREAD_IDS];
    // The first thread comes here again when the C library gives it an FS base.
    if (thread != gs_base()) *thread = (struct thread){0};
    thread->fs_base = fs_base();
    __asm__ volatile("wrgsbase %0" : : "r"(thread) : "memory");
    set_signal_mask(mask);
    return thread;
}

// Returns the program's own entry point.
__attribute__((used)) static uintptr_t begin_static(uintptr_t *stack, uintptr_t bias) {
    enum { AT_ENTRY = 9 };
    uintptr_t *environment = stack + stack[0] + 2, *vector = environment;
    while (*vector++) {}
    while (*vector != AT_ENTRY) vector += 2;
    adopt_thread();
    start_without_loader((char **)environment, bias, vector[1]);
    return vector[1];
}

// The program takes rdx for a function to call at its exit.
__asm__(".text\n"
        ".globl start_static\n"
        "start_static:\n"
        "mov %rsp, %rdi\n"
        "mov -8(%rsp), %rsi\n"
        "call begin_static\n"
        "xor %edx, %edx\n"
        "jmp *%rax\n");
