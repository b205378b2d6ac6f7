// The C half of switches.go.
unsigned long back(unsigned long rounds);

unsigned long plain(unsigned long rounds) {
    volatile unsigned long value = 0;
    while (rounds--) value += rounds;
    return value;
}

// Leaves the kernel no frame pointer to follow.
unsigned long hides_frame(unsigned long rounds) {
#ifdef __x86_64__
    __asm__ volatile("xor %%ebp, %%ebp; 1: dec %0; jnz 1b" : "+r"(rounds) : : "rbp");
#endif
    return rounds;
}

unsigned long calls_back(unsigned long rounds) { return back(rounds) + 1; }
