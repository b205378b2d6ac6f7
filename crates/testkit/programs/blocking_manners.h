// The manners of blocking.c: ways in which a program can live, which cross with the cases.
#pragma once
#include "blocking_waits.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

#define STREAM_SIGNAL (SIGRTMIN + 3)

enum { PLAIN, THREADS, BUSY, SANDBOXED, ALL_BLOCKED, ALL_CAUGHT, EXITING_CHILDREN, SIGNAL_STREAM, EXECS };
enum { EXEC_STATUS = 42 };

static const struct {
    const char *name;
    int uses, forbids;
} manners[] = {
    [PLAIN] = {"plain", 0, 0},
    [THREADS] = {"threads", 0, 0},
    [BUSY] = {"busy", 0, 0},
    [SANDBOXED] = {"seccomp", 0, HANDLERS | CHILDREN | TIMERS},
    [ALL_BLOCKED] = {"all-blocked", 0, HANDLERS | CHILDREN},
    [ALL_CAUGHT] = {"all-caught", 0, CHILDREN},
    [EXITING_CHILDREN] = {"exiting-children", CHILDREN, 0},
    [SIGNAL_STREAM] = {"signal-stream", HANDLERS, 0},
    [EXECS] = {"execs", CHILDREN, 0},
};

static bool has_manner[COUNT(manners)];

// Only what the cases call. Above all not restart_syscall, rt_sigreturn, mmap or anything for timers.
static const int allowed_calls[] = {
    SYS_accept, SYS_accept4, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_close, SYS_connect, SYS_copy_file_range,
    SYS_epoll_pwait, NR_EPOLL_PWAIT2, SYS_exit, SYS_exit_group, SYS_fallocate, SYS_fcntl, SYS_flock, SYS_ftruncate, SYS_futex,
    NR_FUTEX_WAIT, NR_FUTEX_WAITV, SYS_getdents64, SYS_getrandom, SYS_getsockname, SYS_io_getevents, SYS_io_pgetevents, SYS_io_submit,
    SYS_io_uring_enter, SYS_ioctl, SYS_lseek, SYS_mq_timedreceive, SYS_mq_timedsend, SYS_msgrcv, SYS_msgsnd, SYS_nanosleep, SYS_openat,
    SYS_ppoll, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_pselect6, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_read, SYS_readv,
    SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg, SYS_rt_sigpending, SYS_rt_sigprocmask, SYS_rt_sigtimedwait, SYS_rt_tgsigqueueinfo, SYS_semop,
    SYS_semtimedop, SYS_sendfile, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_setsockopt, SYS_socket, SYS_splice, SYS_tee, SYS_vmsplice,
    SYS_write, SYS_writev,
#ifdef SYS_poll
    SYS_epoll_wait, SYS_poll, SYS_select,
#endif
};

// For the calling thread.
static void enter_sandbox(void) {
    enum { CALLS = COUNT(allowed_calls) };
    struct sock_filter rules[CALLS + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [CALLS + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    for (int index = 0; index < CALLS; index++)
        rules[1 + index] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed_calls[index], CALLS - index, 0);
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) == 0);
}

static void on_unsent_signal(int signal, siginfo_t *info, void *context) {
    (void)context;
    fail("caught signal %d with code %d, which nobody sent", signal, info->si_code);
}

static __thread Lane *own_lane;

static void on_stream_signal(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    long wanted = own_lane->signals_received++;
    if (info->si_code != SI_QUEUE || info->si_value.sival_int != wanted)
        fail("signal number %d came with code %d in place of number %ld", info->si_value.sival_int, info->si_code, wanted);
}

// Before any case is prepared, and before there are other threads or processes.
static void adopt_manners(void) {
    sigset_t mask;
    has_manner[ALL_BLOCKED] ? sigfillset(&mask) : sigemptyset(&mask);
    sigaddset(&mask, CASE_SIGNAL);
    sigaddset(&mask, STREAM_SIGNAL);
    EXPECT(sigprocmask(SIG_SETMASK, &mask, NULL), 0);
    // This fails for those that cannot be caught, and for the C library's own.
    for (int signal = 1; signal <= SIGRTMAX && has_manner[ALL_CAUGHT]; signal++)
        sigaction(signal, &(struct sigaction){.sa_sigaction = on_unsent_signal, .sa_flags = SA_SIGINFO}, NULL);
    if (has_manner[SIGNAL_STREAM])
        EXPECT(sigaction(STREAM_SIGNAL, &(struct sigaction){.sa_sigaction = on_stream_signal, .sa_flags = SA_SIGINFO}, NULL), 0);
    is_busy = has_manner[BUSY];
}

// In a process of its own. It lets few be pending, since the limit on them is shared by all of a user's programs.
static void send_signal_stream(Lane *lane) {
    for (doing = "signal-stream"; !lane->is_over; nap(MILLISECOND))
        for (long burst = below(&own_random, 4); burst > 0 && lane->is_ready && lane->signals_sent < lane->signals_received + 32; burst--)
            EXPECT(send_signal(lane, STREAM_SIGNAL, lane->signals_sent++), 0);
    lane->is_quiet = true;
}

// They are let in only while it computes: in a call they would rightly give EINTR.
static void compute_among_signals(void) {
    set_blocked(STREAM_SIGNAL, false);
    compute();
    set_blocked(STREAM_SIGNAL, true);
}

static void require_no_signal(void) {
    uint64_t pending, all = ~0ULL;
    EXPECT(syscall(SYS_rt_sigpending, &pending, SIGSET_SIZE), 0);
    if (pending)
        fail("signal %d is pending, which nobody sent", __builtin_ctzll(pending) + 1);
    struct timespec limit = span(below(&own_random, 8) ? 0 : MILLISECOND);
    EXPECT(syscall(SYS_rt_sigtimedwait, &all, NULL, &limit, SIGSET_SIZE), -EAGAIN);
}

static pid_t start_exec(void) {
    draw(&own_random);
    pid_t child = fork_plainly();
    if (child == 0) {
        compute();
        execl("/proc/self/exe", "blocking", "exec", NULL);
        fail("exec failed with errno %d", errno);
    }
    return child;
}

// What start_exec runs.
static int after_exec(void) {
    WORK(500000);
    int poller = epoll_create1(0);
    CHECK(epoll_wait(poller, &(struct epoll_event){0}, 1, 1) == 0);
    return EXEC_STATUS;
}

static __thread pid_t last_child;

static void reap_child(void) {
    if (last_child)
        expect_status(last_child, 0, W_EXITCODE(EXEC_STATUS, 0));
    last_child = 0;
}

static void before_round(void) {
    if (has_manner[ALL_BLOCKED]) {
        doing = "all-blocked";
        compute();
        require_no_signal();
    }
    if (has_manner[SIGNAL_STREAM]) {
        doing = "signal-stream";
        compute_among_signals();
    }
    // The child exits during a later call. Its SIGCHLD is dropped, unless the thread is being traced.
    if ((has_manner[EXITING_CHILDREN] || has_manner[EXECS]) && below(&own_random, has_manner[EXITING_CHILDREN] ? 2 : 6) == 0) {
        bool execs = has_manner[EXECS] && (!has_manner[EXITING_CHILDREN] || below(&own_random, 3) == 0);
        doing = manners[execs ? EXECS : EXITING_CHILDREN].name;
        reap_child();
        last_child = execs ? start_exec() : start_child(EXEC_STATUS);
    }
}

static void after_last_round(Lane *lane) {
    reap_child();
    if (has_manner[SIGNAL_STREAM]) {
        while (!lane->is_quiet)
            nap(MILLISECOND);
        compute_among_signals();
        REQUIRE(lane->signals_received == lane->signals_sent);
    }
}
