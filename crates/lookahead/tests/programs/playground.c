// Maps the memory that generated code lives in and works on, then waits for the test to take over.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
    mmap((void *)0x10000000, 0x4000, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    mmap((void *)0x20000000, 0x8000, PROT_READ | PROT_WRITE, flags, -1, 0);
    // The code is arbitrary, so it gets no system calls.
    struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL);
    struct sock_fprog filter = {1, &refuse};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
    __asm__ volatile("int3");
}
