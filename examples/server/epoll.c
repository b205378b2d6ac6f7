// A four-thread epoll server whose request handler is slowed by a branch that cannot be predicted.
// It prints its port on 127.0.0.1, and ends after about SECONDS (default 60): ./epoll [SECONDS]
// Build: cc -O2 -g epoll.c -o epoll -pthread
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, EVENTS = 16, OFFERS = 100000, WINDOW = 6000 };

static int prices[OFFERS];

// Finds the offers within a budget on one page of the catalogue, and returns the middle one.
__attribute__((noinline)) uint32_t handle_request(uint32_t query) {
    const int *page = &prices[query % (OFFERS - WINDOW)];
    int budget = 450 + query % 100;
    int matches[WINDOW], found = 0;
    for (int i = 0; i < WINDOW; i++) {
        if (page[i] < budget) // <- slow here
            matches[found++] = i; // <- slow here
    }
    return found ? matches[found / 2] : 0;
}

// A request and a reply are 4 bytes each. A client that sends part of a request is dropped.
static void *serve(void *argument) {
    int poller = *(int *)argument;
    for (;;) {
        struct epoll_event events[EVENTS];
        int ready = epoll_wait(poller, events, EVENTS, -1);
        for (int i = 0; i < ready; i++) {
            int client = events[i].data.fd;
            uint32_t message;
            if (recv(client, &message, sizeof message, 0) == sizeof message) {
                message = handle_request(message);
                if (send(client, &message, sizeof message, MSG_NOSIGNAL) == sizeof message)
                    continue;
            }
            close(client);
        }
    }
    return NULL;
}

static void check(int failed, const char *what) {
    if (failed) {
        perror(what);
        exit(1);
    }
}

int main(int argc, char **argv) {
    for (int i = 0; i < OFFERS; i++)
        prices[i] = rand() % 1000;

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    check(listener < 0, "socket");
    check(bind(listener, (struct sockaddr *)&address, size), "bind");
    check(listen(listener, 64), "listen");
    check(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);

    int pollers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        check((pollers[i] = epoll_create1(0)) < 0, "epoll_create1");
        check(pthread_create(&thread, NULL, serve, &pollers[i]), "pthread_create");
    }

    // Deals the connections out to the threads in turn.
    time_t end = time(NULL) + (argc > 1 ? atoi(argv[1]) : 60);
    for (unsigned next = 0; time(NULL) <= end;) {
        if (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 1000) <= 0)
            continue;
        int client = accept(listener, NULL, NULL);
        struct epoll_event event = {.events = EPOLLIN, .data.fd = client};
        if (client >= 0 && epoll_ctl(pollers[next++ % THREADS], EPOLL_CTL_ADD, client, &event))
            close(client);
    }
    return 0;
}
