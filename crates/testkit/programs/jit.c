// jit map|dump: generates `first`, runs it, and then runs `second` at the same address.
#include "common.h"
#include <stdint.h>
#include <sys/mman.h>

// Counts its argument down to zero, inside a frame.
#ifdef __x86_64__
static const uint8_t CODE[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
static const uint32_t CODE[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

static void announce(int fd, int is_dump, void *code, const char *name) {
    if (!is_dump) {
        dprintf(fd, "%lx %zx %s\n", (unsigned long)code, sizeof CODE, name);
        return;
    }
    uint64_t size = 56 + strlen(name) + 1 + sizeof CODE, now = seconds(CLOCK_MONOTONIC) * 1e9;
    // Kind and size, time, ids, address twice, code size, index.
    uint64_t record[] = {size << 32, now, 0, (uint64_t)code, (uint64_t)code, sizeof CODE, 0};
    CHECK(write(fd, record, sizeof record) > 0 && write(fd, name, strlen(name) + 1) > 0 && write(fd, CODE, sizeof CODE) > 0);
}

NOINLINE void run(void *code, double duration) {
    for (double end = cpu_seconds() + duration; cpu_seconds() < end;)
        ((void (*)(long))code)(500000);
}

int main(int argc, char **argv) {
    int is_dump = argc > 1 && !strcmp(argv[1], "dump");
    char path[64];
    snprintf(path, sizeof path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
    // Magic and version, header size, ids, time, flags.
    uint64_t header[] = {0x14a695444, 40, 0, 0, 0};
    CHECK(fd >= 0 && (!is_dump || (write(fd, header, sizeof header) > 0 && mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED)));
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, CODE, sizeof CODE);
    __builtin___clear_cache(code, code + sizeof CODE);
    announce(fd, is_dump, code, "first");
    run(code, 0.6);
    announce(fd, is_dump, code, "second");
    run(code, 0.2);
    return unlink(path);
}
