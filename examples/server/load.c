// Loads the server in epoll.c over several connections, and prints the requests per second.
// Run it with the port that the server printed: ./load PORT SECONDS
// Build: cc -O2 -g load.c -o load
#include <arpa/inet.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

enum { CONNECTIONS = 16 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void check(int failed, const char *message) {
    if (failed) {
        fprintf(stderr, "%s\n", message);
        exit(1);
    }
}

static void send_request(int server) {
    uint32_t query = rand();
    check(send(server, &query, sizeof query, MSG_NOSIGNAL) != sizeof query, "the server hung up");
}

int main(int argc, char **argv) {
    int port = argc == 3 ? atoi(argv[1]) : 0;
    double seconds = argc == 3 ? atof(argv[2]) : 0;
    check(port < 1 || port > 65535 || !(seconds > 0), "usage: load PORT SECONDS");

    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct pollfd servers[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++) {
        int server = socket(AF_INET, SOCK_STREAM, 0);
        check(connect(server, (struct sockaddr *)&address, sizeof address), "cannot connect");
        servers[i] = (struct pollfd){.fd = server, .events = POLLIN};
        send_request(server);
    }

    // Keeps one request in flight on each connection.
    long replies = 0;
    double start = now();
    while (now() - start < seconds) {
        if (poll(servers, CONNECTIONS, 100) <= 0)
            continue;
        for (int i = 0; i < CONNECTIONS; i++) {
            if (!servers[i].revents)
                continue;
            uint32_t reply;
            ssize_t size = recv(servers[i].fd, &reply, sizeof reply, MSG_WAITALL);
            check(size != sizeof reply, "the server hung up");
            replies++;
            send_request(servers[i].fd);
        }
    }
    printf("%.0f requests per second\n", replies / (now() - start));
    return 0;
}
