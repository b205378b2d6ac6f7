// undisturbed SECONDS: fails if any system call behaves as it would not without a profiler.
#include "common.h"
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 1 << 20 };
static unsigned char out[SIZE], in[SIZE];
static double duration;
static volatile sig_atomic_t received;

#define REPEAT for (double end = seconds(CLOCK_MONOTONIC) + duration; seconds(CLOCK_MONOTONIC) < end;)

static void timed_waits(void) {
    int poller = epoll_create1(0), pair[2];
    struct epoll_event event;
    sigset_t nothing;
    sigemptyset(&nothing);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 100}, sizeof(struct timeval)) == 0);
    REPEAT {
        double start = seconds(CLOCK_MONOTONIC);
        CHECK(epoll_wait(poller, &event, 1, 1) == 0 && seconds(CLOCK_MONOTONIC) >= start + 0.001);
        for (int count = 0; count < 50; count++) {
            CHECK(sigtimedwait(&nothing, NULL, &(struct timespec){0, 1000}) == -1 && errno == EAGAIN);
            CHECK(nanosleep(&(struct timespec){0, 1000}, NULL) == 0);
        }
        CHECK(read(pair[0], in, 1) == -1 && errno == EAGAIN);
    }
}

static void whole_reads(void) {
    int zero = open("/dev/zero", O_RDONLY);
    REPEAT {
        CHECK(getrandom(in, SIZE / 4, 0) == SIZE / 4);
        for (int count = 0; count < 20; count++) {
            in[SIZE - 1] = 1;
            CHECK(read(zero, in, SIZE) == SIZE && in[SIZE - 1] == 0);
        }
    }
}

// A child checks that every byte arrives once and in order.
static void whole_writes(int is_socket) {
    int ends[2], status;
    CHECK((is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) == 0);
    if (fork() == 0) {
        close(ends[1]);
        for (long at = 0, length; (length = is_socket ? recv(ends[0], in, SIZE, MSG_WAITALL) : read(ends[0], in, SIZE - at)); at = (at + length) % SIZE)
            CHECK(length > 0 && (!is_socket || length == SIZE) && memcmp(in, out + at, length) == 0);
        _exit(0);
    }
    struct iovec parts[] = {{out, 1000}, {out + 1000, 0}, {out + 1000, SIZE / 2}, {out + 1000 + SIZE / 2, SIZE / 2 - 1000}};
    REPEAT {
        CHECK(write(ends[1], out, SIZE) == SIZE && writev(ends[1], parts, 4) == SIZE);
        CHECK(!is_socket || sendmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 4}, 0) == SIZE);
    }
    close(ends[1]);
    CHECK(wait(&status) > 0 && status == 0);
}

static void count_signal(int signal, siginfo_t *info, void *context) {
    CHECK(signal == SIGRTMIN + 3 && context && info->si_code == SI_QUEUE && info->si_value.sival_int == received);
    received++;
}

static void real_time_signals(void) {
    sigaction(SIGRTMIN + 3, &(struct sigaction){.sa_sigaction = count_signal, .sa_flags = SA_SIGINFO}, NULL);
    int sent = 0;
    REPEAT CHECK(sigqueue(getpid(), SIGRTMIN + 3, (union sigval){.sival_int = sent++}) == 0 && received == sent);
}

static void job_control(void) {
    int status;
    pid_t child = fork();
    while (child == 0)
        WORK(1000);
    REPEAT {
        usleep(1500);
        CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
        usleep(500);
        CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    }
    CHECK(kill(child, SIGTERM) == 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

int main(int argc, char **argv) {
    duration = argument(argc, argv, 1, 0.3);
    for (int index = 0; index < SIZE; index++)
        out[index] = index % 251;
    timed_waits();
    whole_reads();
    whole_writes(0);
    whole_writes(1);
    real_time_signals();
    job_control();
    return 0;
}
