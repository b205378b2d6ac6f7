// The ways in from patched code. They keep every register and flag, since compilers and assembly rely on more than
// the ABI promises.

.macro routine name
    .text
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
.endm

#define SAVED_BYTES 80

// Calls `function` with the address of the return address.
.macro hook name, function
    routine \name
    .cfi_startproc
    // An unwinder that a signal starts here stops here.
    .cfi_undefined %rip
    push %rax
    lahf
    seto %al
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    lea SAVED_BYTES(%rsp), %rdi
    call \function
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    add $127, %al
    sahf
    pop %rax
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

hook enter_hook, enter
hook leave_hook, leave

// An empty function, as src/stubs.rs would patch it.
routine probed_nothing
    jmp 1f
    .p2align 6
1:  lea -128(%rsp), %rsp
    push $0
    call *enter_hook_address(%rip)
    jmp *(%rsp)
    lea 136(%rsp), %rsp
    jmp 2f
    .p2align 6
2:  ret

    .section .data.rel.ro, "aw"
    .p2align 3
enter_hook_address:
    .quad enter_hook

#define THUNK_AREA_BYTES (64 << 19)

    .bss
    .globl thunks
    .hidden thunks
    .p2align 12
thunks:
    .skip THUNK_AREA_BYTES

// One unwind entry for all thunks, so that exceptions, cancellation and backtraces pass through them.
    .section .eh_frame, "a", @unwind
    .p2align 3
.Lcommon:
    .long .Lentry - . - 4, 0
    .byte 1
    // A thunk takes no stack, and libgcc tells such a frame from its caller only if it is marked as a signal's.
    .asciz "zRS"
    // Alignments of 1 and -8; the return address is register 16; addresses are 32-bit and relative.
    .byte 1, 0x78, 16, 1, 0x1b
    .p2align 3, 0
.Lentry:
    .long .Lend - . - 4
    .long . - .Lcommon
    .long thunks - .
    .long THUNK_AREA_BYTES
    .byte 0
    // def_cfa rsp. It must be exact: some personality routines find their frame by it.
    .byte 0x0c, 7, 0
    // val_expression rip = (*((rip & -64) + 40) - 1) * ((rip & 63) == 14). Anywhere else in a thunk, the stack ends.
    // Above a signal's frame, unwinders do not step back into the call themselves.
    .byte 0x16, 16, 18, 0x80, 0, 0x09, 0xc0, 0x1a, 0x23, 40, 0x06, 0x31, 0x1c, 0x80, 0, 0x08, 63, 0x1a, 0x3e, 0x29, 0x1e
    .p2align 3, 0
.Lend:

    .section .note.GNU-stack, "", @progbits
