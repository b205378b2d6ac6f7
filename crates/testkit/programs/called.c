// Calls functions in awkward ways, and prints how often it called each. `called SCENARIO...`
#include "common.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

// Keeps each function whole, and under its own name.
#ifdef __clang__
#define PLAIN __attribute__((noinline, used))
#else
#define PLAIN __attribute__((noipa))
#endif
#define COUNT() do { static int index_ = __COUNTER__; tally(index_, __func__); } while (0)

// Shared with forked children.
static struct { long count; const char *name; } *tallies;
enum { TALLIES = 64 };

static inline __attribute__((always_inline)) void tally(int index, const char *name) {
    __atomic_fetch_add(&tallies[index].count, 1, __ATOMIC_RELAXED);
    tallies[index].name = name;
}

PLAIN long leaf(long value) { COUNT(); return value * 3 + 1; }
PLAIN long is_odd(long value);
PLAIN long is_even(long value) { COUNT(); return value ? is_odd(value - 1) : 1; }
PLAIN long is_odd(long value) { COUNT(); return value ? is_even(value - 1) : 0; }

PLAIN long fibonacci(long rank) {
    COUNT();
    if (rank < 2) return rank;
    long sum = fibonacci(rank - 1) + fibonacci(rank - 2);
    __asm__ volatile("" : "+r"(sum));
    return sum;
}

PLAIN double weigh(int count, ...) {
    COUNT();
    va_list values;
    va_start(values, count);
    double sum = 0;
    for (int index = 1; index <= count; index++) sum += index * va_arg(values, double);
    va_end(values);
    return sum;
}

PLAIN long double halve(long double value) { COUNT(); return value / 2; }
PLAIN long add_eight(long a, long b, long c, long d, long e, long f, long g, long h) { COUNT(); return a + b + c + d + e + f + g + h; }
PLAIN int compare(const void *first, const void *second) { COUNT(); return *(const int *)first - *(const int *)second; }

PLAIN void plain(void) {
    int keys[500];
    for (int index = 0; index < 500; index++) keys[index] = (int)leaf(index) * 7919 % 1000;
    qsort(keys, 500, sizeof *keys, compare);
    CHECK(fibonacci(20) == 6765 && is_even(20000) && keys[0] <= keys[499]);
    CHECK(weigh(10, 1., 1., 1., 1., 1., 1., 1., 1., 1., 1.) == 55 && halve(5) == 2.5 && add_eight(1, 2, 3, 4, 5, 6, 7, 8) == 36);
}

PLAIN void *worker(void *unused) {
    COUNT();
    for (int call = 0; call < 100; call++) leaf(call);
    return unused;
}

PLAIN void threads(void) {
    pthread_t ids[4];
    for (int round = 0; round < 300; round++) {
        for (int index = 0; index < 4; index++) CHECK(!pthread_create(&ids[index], NULL, worker, NULL));
        for (int index = 0; index < 4; index++) pthread_join(ids[index], NULL);
    }
}

PLAIN void in_child(void) { COUNT(); leaf(1); }
PLAIN pid_t split(void) { COUNT(); pid_t child = fork(); STAY_ON_STACK(); return child; }

PLAIN void forks(void) {
    int status;
    for (int round = 0; round < 20; round++) {
        if (!split()) in_child(), _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
        if (!vfork()) _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
}

static jmp_buf landing;

PLAIN void dive(int depth) {
    COUNT();
    if (!depth && tallies) longjmp(landing, 1);
    if (depth) dive(depth - 1);
    STAY_ON_STACK();
}

PLAIN void jumps(void) {
    for (volatile int round = 0; round < 100; round++) {
        if (!setjmp(landing)) dive(5);
        add_eight(1, 2, 3, 4, 5, 6, 7, 8);
    }
}

static volatile long handled;
static sigjmp_buf escape;
PLAIN void in_handler(void) { COUNT(); }
PLAIN void handler(int signal) { COUNT(); in_handler(); handled += signal > 0; }
PLAIN void escaping_handler(int signal) { handled++; siglongjmp(escape, signal); }
PLAIN long interrupted(long value) { COUNT(); return value + 1; }
PLAIN void abandoned(void) { STAY_ON_STACK(); }

static void start_storm(void (*handle)(int), int flags) {
    struct sigaction action = {.sa_handler = handle, .sa_flags = flags | SA_RESTART};
    struct itimerval timer = {{0, handle == SIG_IGN ? 0 : 200}, {0, handle == SIG_IGN ? 0 : 200}};
    handled = 0;
    CHECK(!sigaction(SIGALRM, &action, NULL) && !setitimer(ITIMER_REAL, &timer, NULL));
}

// Most of the time is in the probes, so most signals interrupt one.
PLAIN void signals(void) {
    char above[1 << 17];
    CHECK(!sigaltstack(&(stack_t){.ss_sp = above, .ss_size = sizeof above}, NULL));
    for (int flags = 0; flags <= SA_ONSTACK; flags += SA_ONSTACK) {
        // This frame is below the signal stack, and has its return address above it.
        start_storm(handler, flags);
        while (handled < 200) interrupted(1);
    }
    start_storm(SIG_IGN, 0);
    CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
    if (!sigsetjmp(escape, 1)) start_storm(escaping_handler, 0);
    while (handled < 200) abandoned();
    start_storm(SIG_IGN, 0);
}

static ucontext_t contexts[2];
PLAIN void yield(int from) { COUNT(); swapcontext(&contexts[from], &contexts[!from]); STAY_ON_STACK(); }
PLAIN void coroutine(void) { for (;;) leaf(2), yield(1); }

PLAIN void coroutines(void) {
    static char stack[1 << 16];
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&contexts[1], coroutine, 0);
    for (int round = 0; round < 1000; round++) yield(0);
}

// The library is found beside the program only if dlopen can tell who calls it.
PLAIN void plugins(void) {
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libcalled.so", RTLD_NOW);
        CHECK(library && dlsym(RTLD_NEXT, "puts"));
        long (*plugin_sum)(long) = (long (*)(long))dlsym(library, "plugin_sum");
        CHECK(plugin_sum(10) == 45 && !dlclose(library));
    }
}

PLAIN void sleeper(void) { COUNT(); usleep(20000); STAY_ON_STACK(); }
PLAIN void burner(void) { COUNT(); BURN(0.02); }
PLAIN void times(void) { for (int round = 0; round < 5; round++) sleeper(), burner(); }
PLAIN void hang(void) { close(creat("started", 0666)); pause(); STAY_ON_STACK(); }

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } SCENARIOS[] = {
        {"plain", plain}, {"threads", threads}, {"forks", forks}, {"jumps", jumps}, {"signals", signals},
        {"coroutines", coroutines}, {"plugins", plugins}, {"times", times}, {"hang", hang},
    };
    tallies = mmap(NULL, TALLIES * sizeof *tallies, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (argv++; argc > 1 && *argv && strcmp(*argv, "exec"); argv++) {
        for (size_t index = 0; index < sizeof SCENARIOS / sizeof *SCENARIOS; index++) {
            if (!strcmp(*argv, SCENARIOS[index].name)) SCENARIOS[index].run();
        }
    }
    for (int index = 0; index < TALLIES; index++) {
        if (tallies[index].name) printf("%s %ld\n", tallies[index].name, tallies[index].count);
    }
    fflush(stdout);
    return *argv ? execv("/proc/self/exe", argv) : 0;
}
