// The cases of blocking.c that wait: for a descriptor, the time, a lock, a message, a signal or a child.
#pragma once
#include "blocking_kit.h"
#include <linux/futex.h>
#include <mqueue.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

// Newer than some headers. Their numbers are the same on every architecture.
enum { NR_PIDFD_OPEN = 434, NR_EPOLL_PWAIT2 = 441, NR_FUTEX_WAITV = 449, NR_FUTEX_WAIT = 455 };
enum { LOCK_PI2 = 13, FUTEX_OF_32_BITS = 2, BY_PIDFD = 3 };

static bool open_event(Fixture *fixture) {
    fixture->fd[0] = EXPECT_ID(eventfd(0, 0));
    return true;
}

static void post_event(int fd, uint64_t value) { EXPECT(write(fd, &value, sizeof value), sizeof value); }

static void take_event(int fd, uint64_t wanted) {
    uint64_t value;
    EXPECT(read(fd, &value, sizeof value), sizeof value);
    REQUIRE(value == wanted);
}

static void read_event(Turn *turn) { (turn->is_peer ? post_event : take_event)(turn->fd[0], 1 + below(&turn->agreed, 1000)); }

// The first value fills the counter.
static void write_event(Turn *turn) {
    (turn->is_peer ? take_event : post_event)(turn->fd[0], UINT64_MAX - 1);
    (turn->is_peer ? take_event : post_event)(turn->fd[0], 1);
}

enum { UNMASKED, MASKED };

static bool open_poller(Fixture *fixture) {
    open_event(fixture);
    fixture->fd[1] = EXPECT_ID(epoll_create1(0));
    EXPECT(epoll_ctl(fixture->fd[1], EPOLL_CTL_ADD, fixture->fd[0], &(struct epoll_event){.events = EPOLLIN}), 0);
    return fixture->of->variant[0] != NR_EPOLL_PWAIT2 || has_call(NR_EPOLL_PWAIT2);
}

static long poll_once(Turn *turn, uint64_t *mask) {
    long call = turn->variant[0], fd = turn->fd[0], poller = turn->fd[1];
    struct pollfd wanted = {fd, POLLIN, 0};
    struct epoll_event event;
    // Not an fd_set, which may be too small.
    uint64_t set[64] = {0};
    REQUIRE(fd < 64 * COUNT(set));
    set[fd / 64] = 1ULL << fd % 64;
    switch (call) {
#ifdef SYS_poll
    case SYS_poll: return syscall(call, &wanted, 1L, timeout_ms(turn));
    case SYS_epoll_wait: return syscall(call, poller, &event, 1L, timeout_ms(turn));
    case SYS_select: {
        long length = timeout_ms(turn);
        return syscall(call, fd + 1, set, NULL, NULL, length < 0 ? NULL : &(struct timeval){length / 1000, length % 1000 * 1000});
    }
#endif
    case SYS_ppoll: return syscall(call, &wanted, 1L, timeout(turn), mask, SIGSET_SIZE);
    case SYS_pselect6: return syscall(call, fd + 1, set, NULL, NULL, timeout(turn), (long[]){(long)mask, SIGSET_SIZE});
    case SYS_epoll_pwait: return syscall(call, poller, &event, 1L, timeout_ms(turn), mask, SIGSET_SIZE);
    default: return syscall(call, poller, &event, 1L, timeout(turn), mask, SIGSET_SIZE);
    }
}

static void poll_event(Turn *turn) {
    if (turn->is_peer) {
        if (!turn->expires)
            post_event(turn->fd[0], 1);
        return;
    }
    uint64_t before = blocked_signals(), during = before ^ signal_bit(SIGUSR2);
    compute();
    EXPECT_WAIT(turn, poll_once(turn, turn->variant[1] == MASKED ? &during : NULL), 1, 0);
    REQUIRE(blocked_signals() == before);
    if (!turn->expires)
        take_event(turn->fd[0], 1);
}

static void plain_sleep(Turn *turn) { EXPECT_WAIT(turn, syscall(SYS_nanosleep, timeout(turn), NULL), 0, 0); }

static void clock_sleep(Turn *turn) {
    long clock = turn->variant[0], flags = turn->variant[1];
    // The kernel writes here only if the sleep is interrupted.
    struct timespec left = {-1, -1};
    EXPECT_WAIT(turn, syscall(SYS_clock_nanosleep, clock, flags, time_limit(turn, clock, flags), &left), 0, 0);
    REQUIRE(left.tv_sec == -1);
}

static bool open_timer(Fixture *fixture) { return (fixture->fd[0] = timerfd_create(CLOCK_MONOTONIC, 0)) >= 0; }

static void read_timer(Turn *turn) {
    EXPECT(timerfd_settime(turn->fd[0], 0, &(struct itimerspec){.it_value = *timeout(turn)}, NULL), 0);
    take_event(turn->fd[0], 1);
    require_not_early(turn);
}

static bool open_watch(Fixture *fixture) {
    char path[] = P_tmpdir "/blocking-XXXXXX";
    if ((fixture->fd[0] = inotify_init()) < 0 || (fixture->fd[1] = mkstemp(path)) < 0)
        return false;
    int watch = inotify_add_watch(fixture->fd[0], path, IN_MODIFY);
    unlink(path);
    return watch >= 0;
}

static void read_watch(Turn *turn) {
    if (turn->is_peer)
        EXPECT(pwrite(turn->fd[1], pattern, 1, 0), 1);
    else
        EXPECT(read(turn->fd[0], turn->buffer, 4096), sizeof(struct inotify_event));
}

static long futex(_Atomic uint32_t *word, long operation, long value, const void *limit, _Atomic uint32_t *other, long last) {
    return syscall(SYS_futex, word, operation, value, limit, other, last);
}

static bool has_futex_call(Fixture *fixture) { return has_call(fixture->of->variant[0]); }

static bool has_futex_lock(Fixture *fixture) {
    int operation = fixture->of->variant[0] == LOCK_PI2 ? LOCK_PI2 : FUTEX_LOCK_PI;
    return futex(&fixture->word, operation, 0, NULL, NULL, 0) == 0 && futex(&fixture->word, FUTEX_UNLOCK_PI, 0, NULL, NULL, 0) == 0;
}

static long wait_on_futex(Turn *turn) {
    _Atomic uint32_t *word = &turn->fixture->word;
    struct { uint64_t value, address; uint32_t flags, reserved; } waiter = {0, (uintptr_t)word, FUTEX_OF_32_BITS, 0};
    switch (turn->variant[0]) {
    case FUTEX_WAIT: return futex(word, FUTEX_WAIT, 0, timeout(turn), NULL, 0);
    case FUTEX_WAIT_BITSET: return futex(word, FUTEX_WAIT_BITSET, 0, deadline(turn, CLOCK_MONOTONIC), NULL, FUTEX_BITSET_MATCH_ANY);
    case FUTEX_WAIT_REQUEUE_PI: return futex(word, FUTEX_WAIT_REQUEUE_PI, 0, deadline(turn, CLOCK_MONOTONIC), &turn->fixture->other_word, 0);
    case NR_FUTEX_WAITV: return syscall(NR_FUTEX_WAITV, &waiter, 1L, 0L, deadline(turn, CLOCK_MONOTONIC), (long)CLOCK_MONOTONIC);
    default: return syscall(NR_FUTEX_WAIT, word, 0L, (long)FUTEX_BITSET_MATCH_ANY, (long)FUTEX_OF_32_BITS, deadline(turn, CLOCK_MONOTONIC), (long)CLOCK_MONOTONIC);
    }
}

// The word never changes, so the wait can end only by the peer's wake-up, which it repeats until it finds a waiter.
static void futex_wait(Turn *turn) {
    Fixture *fixture = turn->fixture;
    bool requeues = turn->variant[0] == FUTEX_WAIT_REQUEUE_PI;
    if (turn->is_peer) {
        while (!turn->expires && !EXPECT_WITHIN(futex(&fixture->word, requeues ? FUTEX_CMP_REQUEUE_PI : FUTEX_WAKE, 1, NULL, &fixture->other_word, 0), 0, 1))
            nap(MILLISECOND);
        return;
    }
    EXPECT_WAIT(turn, wait_on_futex(turn), 0, -ETIMEDOUT);
    if (requeues && !turn->expires)
        EXPECT(futex(&fixture->other_word, FUTEX_UNLOCK_PI, 0, NULL, NULL, 0), 0);
}

static void futex_lock(Turn *turn) {
    _Atomic uint32_t *word = &turn->fixture->word;
    int operation = turn->variant[0];
    if (turn->is_peer)
        EXPECT(futex(word, operation, 0, NULL, NULL, 0), 0);
    meet(turn);
    if (turn->is_peer) {
        nap(2 * MILLISECOND);
    } else {
        compute();
        EXPECT_WAIT(turn, futex(word, operation, 0, deadline(turn, operation == LOCK_PI2 ? CLOCK_MONOTONIC : CLOCK_REALTIME), NULL, 0), 0, -ETIMEDOUT);
    }
    if (turn->expires)
        meet(turn);
    if (turn->is_peer || !turn->expires)
        EXPECT(futex(word, FUTEX_UNLOCK_PI, 0, NULL, NULL, 0), 0);
}

enum { FLOCK = -1 };

// Each side has an open file description of its own.
static bool open_lock_file(Fixture *fixture) {
    fixture->fd[0] = EXPECT_ID(memfd_create("lock", 0));
    fixture->fd[1] = EXPECT_ID(reopen(fixture->fd[0], O_RDWR));
    return true;
}

static int set_lock(Turn *turn, bool is_held) {
    int fd = turn->fd[turn->is_peer], command = turn->variant[0];
    return command == FLOCK ? flock(fd, is_held ? LOCK_EX : LOCK_UN) : fcntl(fd, command, &(struct flock){.l_type = is_held ? F_WRLCK : F_UNLCK});
}

static void file_lock(Turn *turn) {
    if (turn->is_peer) {
        EXPECT(set_lock(turn, true), 0);
        turn->fixture->word = 1;
        meet(turn);
        nap(2 * MILLISECOND);
        turn->fixture->word = 0;
    } else {
        meet(turn);
        compute();
        EXPECT(set_lock(turn, true), 0);
        REQUIRE(turn->fixture->word == 0);
    }
    EXPECT(set_lock(turn, false), 0);
}

// System V objects outlive their makers, so the witness makes them, and removes them whatever happens.
static bool has_semaphores(Fixture *fixture) { return (void)fixture, has_call(SYS_semop); }
static bool has_messages(Fixture *fixture) { return (void)fixture, has_call(SYS_msgsnd); }

static bool make_ipc(Fixture *fixture) {
    if (fixture->of->prepare == has_semaphores)
        return (fixture->ipc = semget(IPC_PRIVATE, 1, 0600)) >= 0;
    return fixture->of->prepare != has_messages || (fixture->ipc = msgget(IPC_PRIVATE, 0600)) >= 0;
}

static void remove_ipc(Fixture *fixture) {
    if (fixture->ipc >= 0)
        fixture->of->prepare == has_semaphores ? semctl(fixture->ipc, 0, IPC_RMID) : msgctl(fixture->ipc, IPC_RMID, NULL);
}

static void semaphore(Turn *turn) {
    struct sembuf change = {0, turn->is_peer ? 1 : -1, 0};
    long id = turn->fixture->ipc;
    turn->expires &= turn->variant[0] == SYS_semtimedop;
    if (turn->is_peer && turn->expires)
        return;
    if (turn->is_peer || turn->variant[0] == SYS_semop) {
        EXPECT(syscall(SYS_semop, id, &change, 1L), 0);
        return;
    }
    struct timespec *limit = timeout(turn);
    count_in_ticks(turn, turn->limit.tv_nsec);
    EXPECT_WAIT(turn, syscall(SYS_semtimedop, id, &change, 1L, limit), 0, -EAGAIN);
}

enum { MESSAGE_SIZE = 8000, QUEUED_SIZE = 64 };

// A queue holds two of them by default.
static void messages(Turn *turn) {
    struct { long type; unsigned char text[MESSAGE_SIZE]; } message = {.type = 1};
    for (int count = 0; count < 5; count++, dawdle()) {
        unsigned char *text = pattern + below(&turn->agreed, PATTERN_SIZE - MESSAGE_SIZE);
        if (turn->sends) {
            memcpy(message.text, text, MESSAGE_SIZE);
            EXPECT(msgsnd(turn->fixture->ipc, &message, MESSAGE_SIZE, 0), 0);
        } else {
            EXPECT(msgrcv(turn->fixture->ipc, &message, MESSAGE_SIZE, 0, 0), MESSAGE_SIZE);
            REQUIRE(memcmp(message.text, text, MESSAGE_SIZE) == 0);
        }
    }
}

static bool open_queue(Fixture *fixture) {
    char name[64];
    snprintf(name, sizeof name, "blocking-%d-%ld", subject, now(CLOCK_MONOTONIC));
    fixture->fd[0] = syscall(SYS_mq_open, name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = QUEUED_SIZE});
    return fixture->fd[0] >= 0 && syscall(SYS_mq_unlink, name) == 0;
}

static long enqueue(Turn *turn, const void *text, struct timespec *limit) { return syscall(SYS_mq_timedsend, turn->fd[0], text, (long)QUEUED_SIZE, 0L, limit); }
static long dequeue(Turn *turn, struct timespec *limit) { return syscall(SYS_mq_timedreceive, turn->fd[0], turn->buffer, (long)QUEUED_SIZE, NULL, limit); }

static void queue(Turn *turn) {
    turn->expires = false;
    for (int count = 0; count < 4; count++, dawdle()) {
        unsigned char *text = pattern + below(&turn->agreed, PATTERN_SIZE - QUEUED_SIZE);
        if (turn->sends) {
            EXPECT(enqueue(turn, text, deadline(turn, CLOCK_REALTIME)), 0);
        } else {
            EXPECT(dequeue(turn, deadline(turn, CLOCK_REALTIME)), QUEUED_SIZE);
            REQUIRE(memcmp(turn->buffer, text, QUEUED_SIZE) == 0);
        }
    }
}

static void queue_timeout(Turn *turn) {
    EXPECT_WAIT(turn, dequeue(turn, deadline(turn, CLOCK_REALTIME)), 0, -ETIMEDOUT);
    EXPECT(enqueue(turn, pattern, NULL), 0);
    compute();
    EXPECT_WAIT(turn, enqueue(turn, pattern, deadline(turn, CLOCK_REALTIME)), 0, -ETIMEDOUT);
    EXPECT(dequeue(turn, NULL), QUEUED_SIZE);
}

static void wait_for_signal(Turn *turn) {
    int value = below(&turn->agreed, INT32_MAX);
    sigset_t set = only(CASE_SIGNAL);
    siginfo_t info;
    if (!turn->is_peer) {
        EXPECT_WAIT(turn, syscall(SYS_rt_sigtimedwait, &set, &info, timeout(turn), SIGSET_SIZE), CASE_SIGNAL, -EAGAIN);
        REQUIRE(turn->expires || info.si_value.sival_int == value);
    } else if (!turn->expires) {
        EXPECT(send_signal(turn->lane, CASE_SIGNAL, value), 0);
    }
}

static bool open_signals(Fixture *fixture) {
    sigset_t set = only(CASE_SIGNAL);
    return (fixture->fd[0] = signalfd(-1, &set, 0)) >= 0;
}

static void read_signal(Turn *turn) {
    int value = below(&turn->agreed, INT32_MAX);
    struct signalfd_siginfo infos[2];
    if (turn->is_peer) {
        EXPECT(send_signal(turn->lane, CASE_SIGNAL, value), 0);
    } else {
        EXPECT(read(turn->fd[0], infos, sizeof infos), sizeof *infos);
        REQUIRE(infos[0].ssi_int == value);
    }
}

static __thread volatile sig_atomic_t caught;

static void count_signal(int signal) { caught += signal == CASE_SIGNAL; }

static bool catch_signal(Fixture *fixture) {
    EXPECT(sigaction(CASE_SIGNAL, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    return open_poller(fixture);
}

// Here EINTR is right, but only after the handler has run, once.
static void suspend(Turn *turn) {
    if (turn->is_peer) {
        EXPECT(send_signal(turn->lane, CASE_SIGNAL, 0), 0);
        return;
    }
    uint64_t before = blocked_signals(), during = before & ~signal_bit(CASE_SIGNAL);
    caught = turn->expires = false;
    compute();
    EXPECT(turn->variant[0] == SYS_rt_sigsuspend ? syscall(SYS_rt_sigsuspend, &during, SIGSET_SIZE) : poll_once(turn, &during), -EINTR);
    REQUIRE(caught == 1 && blocked_signals() == before);
}

// A signal can come just before the call, so the peer sends them until it has returned.
static void pause_for_signal(Turn *turn) {
    Fixture *fixture = turn->fixture;
    if (turn->is_peer) {
        for (; !fixture->word; nap(fixture->other_word * MILLISECOND)) {
            fixture->other_word++;
            EXPECT(send_signal(turn->lane, CASE_SIGNAL, 0), 0);
        }
        meet(turn);
        return;
    }
    caught = 0;
    set_blocked(CASE_SIGNAL, false);
    int before = caught;
    EXPECT(pause(), -EINTR);
    REQUIRE(caught > before);
    fixture->word = 1;
    set_blocked(CASE_SIGNAL, true);
    meet(turn);
    set_blocked(CASE_SIGNAL, false);
    set_blocked(CASE_SIGNAL, true);
    REQUIRE(caught == (int)fixture->other_word);
    fixture->word = fixture->other_word = 0;
}

static pid_t start_child(int status) {
    draw(&own_random);
    pid_t child = fork_plainly();
    if (child == 0) {
        compute();
        nap(2 * MILLISECOND);
        _exit(status);
    }
    return child;
}

static void expect_status(pid_t child, int options, int wanted) {
    int status;
    EXPECT(wait4(child, &status, options, NULL), child);
    if (status != wanted)
        fail("a child's status was %#x, not %#x", status, wanted);
}

static bool has_pidfd(Fixture *fixture) {
    siginfo_t info;
    return (fixture->fd[0] = syscall(NR_PIDFD_OPEN, subject, 0)) >= 0 && waitid((idtype_t)BY_PIDFD, fixture->fd[0], &info, WEXITED) == -1 && errno == ECHILD;
}

static void wait_for_child(Turn *turn) {
    int status = below(&own_random, 256), call = turn->variant[0];
    pid_t child = start_child(status);
    int id = call == NR_PIDFD_OPEN ? EXPECT_ID(syscall(NR_PIDFD_OPEN, child, 0)) : child;
    siginfo_t info;
    compute();
    if (call == SYS_wait4) {
        expect_status(child, 0, W_EXITCODE(status, 0));
        return;
    }
    EXPECT(waitid(call == NR_PIDFD_OPEN ? (idtype_t)BY_PIDFD : P_PID, id, &info, WEXITED), 0);
    REQUIRE(info.si_pid == child && info.si_code == CLD_EXITED && info.si_status == status);
    if (call == NR_PIDFD_OPEN)
        close(id);
}

static void wait_in_vfork(Turn *turn) {
    turn->fixture->word = 0;
    pid_t child = vfork();
    if (child == 0) {
        compute();
        nap(2 * MILLISECOND);
        turn->fixture->word = 1;
        _exit(0);
    }
    REQUIRE(child > 0 && turn->fixture->word == 1);
    expect_status(child, 0, 0);
}

// The reader is stopped and continued while its parent is half way through a write.
static void write_to_suspended_child(Turn *turn) {
    int ends[2];
    EXPECT(pipe(ends), 0);
    long size = 2 * EXPECT_ID(fcntl(ends[1], F_SETPIPE_SZ, 1));
    pid_t child = fork_plainly();
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != subject)
            _exit(1);
        long done = EXPECT_ID(read(ends[0], turn->buffer, 1));
        timer_t timer;
        struct timespec period = span(5 * MILLISECOND);
        EXPECT(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer), 0);
        EXPECT(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL), 0);
        EXPECT(kill(getpid(), SIGSTOP), 0);
        EXPECT(timer_delete(timer), 0);
        while (done < size)
            done += EXPECT_ID(read(ends[0], turn->buffer, size - done));
        _exit(0);
    }
    EXPECT(write(ends[1], pattern, size), size);
    expect_status(child, 0, 0);
    close(ends[0]);
    close(ends[1]);
}

static void job_control(Turn *turn) {
    enum { CONTINUED = 0xffff };
    pid_t child = fork_plainly();
    if (child == 0) {
        REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        while (getppid() == subject)
            WORK(100000);
        _exit(0);
    }
    for (long stops = 1 + below(&turn->agreed, 3); stops > 0; stops--) {
        nap(2 * MILLISECOND);
        EXPECT(kill(child, SIGSTOP), 0);
        expect_status(child, WUNTRACED, W_STOPCODE(SIGSTOP));
        nap(MILLISECOND);
        EXPECT(kill(child, SIGCONT), 0);
        expect_status(child, WCONTINUED, CONTINUED);
    }
    EXPECT(kill(child, SIGTERM), 0);
    expect_status(child, 0, W_EXITCODE(0, SIGTERM));
}
