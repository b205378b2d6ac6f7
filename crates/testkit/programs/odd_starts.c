// Functions whose first bytes are hard to move, or must not be, and callers that rely on more than the ABI. x86-64.
#include "common.h"

#ifdef __x86_64__
#define FUNCTION(name, body) \
    long name(long, long (*)(void)); \
    __asm__(".text\n.type " #name ", @function\n" #name ":\n" body "\n.size " #name ", . - " #name)
#define PADDING __asm__(".text\n.fill 8, 1, 0xcc")

__attribute__((used)) static long stored = 40;

FUNCTION(padded, "mov %edi, %eax; ret");
PADDING;
FUNCTION(cramped, "mov %edi, %eax; ret");
FUNCTION(relative_load, "cmpq $40, stored(%rip); sete %al; movzbl %al, %eax; ret");
FUNCTION(early_branch, "test %edi, %edi; jz 1f; lea 1(%rdi), %eax; ret; 1: mov $9, %eax; ret");
FUNCTION(early_loop, "xor %eax, %eax; 1: add %edi, %eax; dec %edi; jnz 1b; ret");
FUNCTION(loop_at_start, "1: dec %rdi; jnz 1b; mov $3, %eax; ret");
FUNCTION(early_call, "push %rbx; call early_loop; pop %rbx; ret");
FUNCTION(early_pointer_call, "sub $8, %rsp; call *%rsi; add $8, %rsp; ret");
FUNCTION(returned_into, "push %rbx; call *%rsi; pop %rbx; ret");
FUNCTION(shared_tail, "inc %edi; 2: lea 2(%rdi), %eax; ret");
FUNCTION(jumps_into_other, "add $10, %rdi; jmp 2b");
FUNCTION(table_into_start,
         "xor %eax, %eax; 3: inc %eax; lea 5f(%rip), %rdx; dec %edi; setz %cl; movzbl %cl, %ecx;"
         "movslq (%rdx,%rcx,4), %rcx; add %rdx, %rcx; jmp *%rcx; 4: ret;"
         ".section .rodata; .p2align 2; 5: .long 3b - 5b, 4b - 5b; .text");
FUNCTION(own_return_address, "mov (%rsp), %rax; ret");
FUNCTION(sets_carry, "stc; nopl (%rax,%rax); ret");
// Keeps values in scratch registers across a call, and reads a flag after it.
FUNCTION(trusts_callee,
         "mov $1, %r10d; mov $2, %r11d; movq %rdi, %xmm9; clc; call sets_carry; movq %xmm9, %rax; adc %r10, %rax; add %r11, %rax; ret");
FUNCTION(checks_address, "nopl 0(%rax,%rax); nop; call own_return_address; 6: lea 6b(%rip), %rdx; sub %rdx, %rax; ret");

static long seven(void) { return 7; }

int main(void) {
    for (int round = 0; round < 10; round++) {
        CHECK(padded(5, 0) == 5 && cramped(6, 0) == 6 && relative_load(0, 0) == 1);
        CHECK(early_branch(round, 0) == (round ? round + 1 : 9) && early_loop(4, 0) == 10 && loop_at_start(5, 0) == 3);
        CHECK(early_call(3, 0) == 6 && early_pointer_call(0, seven) == 7 && returned_into(0, seven) == 7);
        CHECK(shared_tail(1, 0) == 4 && jumps_into_other(1, 0) == 13 && table_into_start(4, 0) == 4);
        CHECK(trusts_callee(20, 0) == 24 && checks_address(0, 0) == 0);
    }
}
#else
int main(void) {}
#endif
