// Programs that check their own behaviour while bursts are taken. The first argument picks one.
// Each prints a line when it is ready, runs until its input is closed, and exits with 0 if all was well.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static volatile int done;
static volatile long signals_seen;

static void *await_end_of_input(void *unused) {
    char byte;
    CHECK(read(0, &byte, 1) == 0);
    done = 1;
    return unused;
}

static void work(int turns) {
    for (unsigned long state = 1; turns--; state = state * 3 + 1) __asm__ volatile("" : "+r"(state));
}

// A store that escaped from the copy would make the shared count run ahead.
static void count(void) {
    int file = fileno(tmpfile());
    CHECK(ftruncate(file, 4096) == 0);
    long *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    long own = *shared;
    while (!done) CHECK(__atomic_fetch_add(shared, 1, __ATOMIC_RELAXED) == own++);
}

static void read_clock(void) {
    for (struct timespec now; !done; work(100)) CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
}

// Its registers repeat on every turn, and only memory tells the turns apart.
static void scramble_memory(void) {
    static unsigned long state = 1;
    while (!done) __asm__ volatile("add %1, %0" : "+m"(state) : "r"(0x5851f42d4c957f2d));
}

static void scramble(void) {
    for (unsigned long state = 1; !done; state = state * 0x5851f42d4c957f2d + 1) __asm__ volatile("" : "+r"(state));
}

// Each word holds the last round's number until this round's is stored. Only a false trace reaches the bswap.
static void stamp(void) {
    enum { WORDS = 1 << 22 };
    static volatile long rounds[WORDS];
    for (long round = 1, trail = 1; !done; round++)
        for (long index = 0; index < WORDS; index += 64) {
            if (rounds[index] != round - 1) __asm__ volatile("bswap %0; inc %0" : "+r"(trail));
            rounds[index] = round;
        }
}

// Makes a system call every few microseconds, and now and then one that blocks.
static void serve(void) {
    int ends[2], poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event) == 0);
    for (long request = 1, reply; !done; request++) {
        CHECK(write(ends[0], &request, 8) == 8);
        CHECK(epoll_wait(poller, &event, 1, -1) == 1);
        CHECK(read(ends[1], &reply, 8) == 8 && reply == request);
        work(20000);
        if (request % 64 == 0) CHECK(epoll_wait(poller, &event, 1, 4) == 0);
    }
}

static void on_signal(int number) { signals_seen += number == SIGRTMIN; }

// A write to a pipe with O_ASYNC raises the signal inside a call that bursts follow.
static void signal_self(void) {
    int ends[2];
    char byte = 0;
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    signal(SIGRTMIN, on_signal);
    CHECK(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, getpid()}) == 0);
    CHECK(fcntl(ends[0], F_SETSIG, SIGRTMIN) == 0 && fcntl(ends[0], F_SETFL, O_ASYNC | O_NONBLOCK) == 0);
    for (long sent = 1; !done; sent++) {
        CHECK(write(ends[1], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
        work(50000);
        CHECK(signals_seen == sent);
    }
}

static int is_traced(void) {
    char path[64], status[2048];
    sprintf(path, "/proc/self/task/%d/status", getpid());
    FILE *file = fopen(path, "r");
    status[fread(status, 1, sizeof status - 1, file)] = 0;
    fclose(file);
    return !strstr(status, "TracerPid:\t0\n");
}

// Ends the main thread while it is traced, and takes its id.
static void *exec_when_traced(void *program) {
    while (!is_traced()) usleep(200);
    execl(program, program, "count", NULL);
    return 0;
}

// The copy does not know that two mappings are one page, so it foresees a harmless call where an exec comes.
static void exec_unforeseen(void) {
    int file = fileno(tmpfile());
    CHECK(ftruncate(file, 4096) == 0);
    volatile long *one = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    volatile long *other = mmap(0, 4096, PROT_READ, MAP_SHARED, file, 0);
    char *none[] = {"", NULL};
    for (long turn = 1; !done; turn++) {
        work(50000);
        *one = turn;
        CHECK(syscall(*other == turn ? SYS_execve : SYS_getppid, "", none, none + 1, *other) == -1 && errno == ENOENT);
    }
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, await_end_of_input, 0);
    puts("ready");
    fflush(stdout);
    CHECK(argc == 2);
    if (!strcmp(argv[1], "count")) count();
    if (!strcmp(argv[1], "clock")) read_clock();
    if (!strcmp(argv[1], "memory")) scramble_memory();
    if (!strcmp(argv[1], "scramble")) scramble();
    if (!strcmp(argv[1], "turns")) while (!done) work(100);
    if (!strcmp(argv[1], "stamp")) stamp();
    if (!strcmp(argv[1], "serve")) serve();
    if (!strcmp(argv[1], "signals")) signal_self();
    if (!strcmp(argv[1], "unforeseen")) exec_unforeseen();
    if (!strcmp(argv[1], "replaced")) {
        pthread_create(&thread, 0, exec_when_traced, "/proc/self/exe");
        while (!done) work(1000);
    }
    puts("finished");
}
