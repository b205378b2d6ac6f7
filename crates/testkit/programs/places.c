// Prints where its code is mapped, and the addresses of some instructions and variables, for samples to be made up of.
#include "common.h"

_Alignas(64) long tallies[8];
long table[1 << 12];

// if (*data & 1) count++, in a loop. Nothing runs it.
extern char scan[], scan_load[], scan_test[], scan_skip[], scan_count[], scan_next[], scan_loop[], scan_end[];
#ifdef __x86_64__
#define LOAD "mov (%rdi), %rdx"
#define TEST "test $1, %dl"
#define SKIP "jz"
#define COUNT "inc %rax"
#define NEXT "dec %rsi"
#define LOOP "jnz"
#else
#define LOAD "ldr x2, [x0]"
#define TEST "tst x2, #1"
#define SKIP "b.eq"
#define COUNT "add x3, x3, #1"
#define NEXT "subs x1, x1, #1"
#define LOOP "b.ne"
#endif
__asm__(".pushsection .text\n.type scan, %function\nscan: .cfi_startproc\nnop\n"
        "scan_load: " LOAD "\nscan_test: " TEST "\nscan_skip: " SKIP " scan_next\nscan_count: " COUNT "\n"
        "scan_next: " NEXT "\nscan_loop: " LOOP " scan_load\nscan_end: ret\n"
        ".cfi_endproc\n.size scan, . - scan\n.popsection");

NOINLINE void add_left(void) { tallies[0]++; }

NOINLINE void add_right(void) { tallies[1] += 2; }

#define SHOW(name) printf(#name " %lx\n", (unsigned long)name)

int main(void) {
    unsigned long start, end, offset;
    char line[4096];
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset) == 3 && (unsigned long)scan - start < end - start) break;
    SHOW(start), SHOW(end), SHOW(offset), SHOW(tallies), SHOW(table), SHOW(add_left), SHOW(add_right), SHOW(main);
    SHOW(scan_load), SHOW(scan_test), SHOW(scan_skip), SHOW(scan_count), SHOW(scan_next), SHOW(scan_loop), SHOW(scan_end);
    return 0;
}
