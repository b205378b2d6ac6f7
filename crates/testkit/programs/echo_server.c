// echo_server SECONDS: an epoll server, and a client process that loads it over loopback. Both treat any error,
// EINTR included, as fatal. Prints the number of requests, each of which was answered.
#include "common.h"
#include <arpa/inet.h>
#include <sys/epoll.h>

enum { CONNECTIONS = 8 };

NOINLINE static long serve(int listener) {
    int poller = epoll_create1(0);
    for (int index = 0; index < CONNECTIONS; index++) {
        int fd = accept(listener, NULL, NULL);
        CHECK(fd >= 0 && epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) == 0);
    }
    long served = 0;
    for (int open = CONNECTIONS; open > 0;) {
        struct epoll_event event;
        long request;
        CHECK(epoll_wait(poller, &event, 1, 60000) == 1);
        long length = read(event.data.fd, &request, sizeof request);
        if (length == 0) {
            close(event.data.fd);
            open--;
            continue;
        }
        WORK(2000);
        CHECK(length == sizeof request && write(event.data.fd, &request, sizeof request) == sizeof request);
        served++;
    }
    return served;
}

NOINLINE static long send_requests(struct sockaddr_in *address, double duration) {
    int fds[CONNECTIONS];
    for (int index = 0; index < CONNECTIONS; index++) {
        fds[index] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(setsockopt(fds[index], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){60, 0}, sizeof(struct timeval)) == 0);
        CHECK(connect(fds[index], (struct sockaddr *)address, sizeof *address) == 0);
    }
    long sent = 0, reply;
    for (double end = seconds(CLOCK_MONOTONIC) + duration; seconds(CLOCK_MONOTONIC) < end; sent++) {
        int fd = fds[sent % CONNECTIONS];
        CHECK(write(fd, &sent, sizeof sent) == sizeof sent && read(fd, &reply, sizeof reply) == sizeof reply && reply == sent);
    }
    return sent;
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), report[2], status;
    CHECK(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, CONNECTIONS) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &length) == 0 && pipe(report) == 0);
    long sent;
    if (fork() == 0) {
        sent = send_requests(&address, argument(argc, argv, 1, 1));
        _exit(write(report[1], &sent, sizeof sent) != sizeof sent);
    }
    // While SIGCHLD would wake it, whyslow leaves a thread with a child alone.
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    long served = serve(listener);
    CHECK(wait(&status) > 0 && status == 0 && read(report[0], &sent, sizeof sent) == sizeof sent && sent == served);
    printf("%ld\n", served);
    return 0;
}
