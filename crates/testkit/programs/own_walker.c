// A runtime that looks up the return addresses on its stack, as collectors do. x86-64.
// It generates its code as it runs, unless PREGENERATED or TABLE gives it the marks of code that was compiled ahead.
#include <stdint.h>
#include <sys/mman.h>
#include <unwind.h>

#include "common.h"

#ifdef __x86_64__
#if defined(PREGENERATED)
__asm__(".text\n.rept 16\npush %rbp; mov %rsp, %rbp; pop %rbp; ret $16\n.endr");
#else
// Each function ends in a call, so a table of them looks much like one of return addresses.
#ifdef TABLE
#define AFTER_CALL "2: ret\n"
#define ENTRY "2b"
#else
#define AFTER_CALL ""
#define ENTRY "1b"
#endif
__asm__(".text\n.rept 64\n1: .cfi_startproc\ncall abort@PLT\n" AFTER_CALL ".cfi_endproc\n"
        ".pushsection .data\n.p2align 3\n.quad " ENTRY ", 16\n.popsection\n.endr");
#endif

// sub $8, %rsp; mov %rsp, (%rsi); call *%rdi; add $8, %rsp; ret
static const unsigned char CODE[] = {0x48, 0x83, 0xec, 8, 0x48, 0x89, 0x26, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3};
enum { RETURN_OFFSET = 9 };
static char *generated, **last_frame;

NOINLINE void collect(void) { CHECK(last_frame[-1] == generated + RETURN_OFFSET); }

static _Unwind_Reason_Code find_frame(struct _Unwind_Context *context, void *wanted) {
    uintptr_t *function_and_frame = wanted;
    if (_Unwind_GetRegionStart(context) == function_and_frame[0]) function_and_frame[1] = _Unwind_GetCFA(context);
    return _URC_NO_REASON;
}

// A personality routine may find its function's variables by the frame address that the unwinder gives it.
NOINLINE void check_frame_of(int (*caller)(void)) {
    uintptr_t wanted[] = {(uintptr_t)caller, 0};
    _Unwind_Backtrace(find_frame, wanted);
    CHECK(wanted[1] == (uintptr_t)__builtin_dwarf_cfa());
}

int main(void) {
    check_frame_of(main);
    generated = mmap(NULL, sizeof CODE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(generated != MAP_FAILED);
    memcpy(generated, CODE, sizeof CODE);
    for (int round = 0; round < 100; round++) ((void (*)(void (*)(void), char ***))generated)(collect, &last_frame);
    puts("walked");
}
#else
int main(void) {}
#endif
