// The ways in from patched code. They keep every register, since a compiler that sees an allocator's code relies on
// more than the ABI promises.

// From a stub's word up to and with the return address of the function that was called.
#define CALL_BYTES 144
#define SAVED_BYTES 72

.macro routine name, above
    .text
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
    // An unwinder goes straight to the function's caller.
    .cfi_def_cfa_offset \above
.endm

// Calls `function` with the address of the saved registers, and the frame pointer.
.macro with_registers function
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    mov %rsp, %rdi
    mov %rbp, %rsi
    call \function
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

routine enter_hook, (CALL_BYTES+8)
    with_registers enter
    ret
    .cfi_endproc
    .size enter_hook, . - enter_hook

routine wrapper, CALL_BYTES
    call *8(%rsp)
    with_registers leave
    lea CALL_BYTES - 8(%rsp), %rsp
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size wrapper, . - wrapper

.section .note.GNU-stack, "", @progbits
