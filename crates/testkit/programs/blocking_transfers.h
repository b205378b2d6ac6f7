// The cases of blocking.c that move bytes, or make the connections for that.
#pragma once
#include "blocking_kit.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <termios.h>

// A socket with a time-out fails with EINTR where one without would start again.
enum { PIPE = 0, PTY = 1, UNIX = 2, TCP = 3, DATAGRAMS = 4, TIMED = 8 };
enum { WRITE, WRITEV, PWRITEV2, SEND, SENDMSG, SENDMMSG, SENDFILE, SPLICE_IN, VMSPLICE_IN, TEE };
enum { READ, READV, PREADV2, RECV, RECV_ALL, RECVMSG_ALL, RECVMMSG, SPLICE_OUT, VMSPLICE_OUT };

static int channel_of(const Fixture *fixture) { return fixture->of->variant[0] & ~TIMED; }

static void set_option(int fd, int level, int option, int value) { REQUIRE(setsockopt(fd, level, option, &value, sizeof value) == 0); }

static void set_timeouts(int fd, long length) {
    struct timeval limit = {length / SECOND, length % SECOND / 1000};
    REQUIRE(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0);
}

// The kernel chooses the address. A Unix listener holds one connection, so that the next has to wait.
static int listener(int channel) {
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr unnamed = {.sa_family = AF_UNIX};
    int fd = socket(channel == TCP ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    if (channel == TCP ? bind(fd, (struct sockaddr *)&loopback, sizeof loopback) : bind(fd, &unnamed, sizeof unnamed.sa_family))
        return -1;
    REQUIRE(listen(fd, channel == TCP ? 16 : 0) == 0);
    return fd;
}

static int connect_to(int fd, int listening) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    REQUIRE(getsockname(listening, (struct sockaddr *)&address, &length) == 0);
    return connect(fd, (struct sockaddr *)&address, length);
}

// What is written to fd[1] is read from fd[0].
static bool open_channel(Fixture *fixture) {
    int *fd = fixture->fd, channel = channel_of(fixture);
    if (channel == PIPE) {
        REQUIRE(pipe(fd) == 0);
    } else if (channel == PTY) {
        struct termios mode;
        if ((fd[0] = posix_openpt(O_RDWR | O_NOCTTY)) < 0)
            return false;
        REQUIRE(unlockpt(fd[0]) == 0 && (fd[1] = open(ptsname(fd[0]), O_RDWR | O_NOCTTY)) >= 0 && tcgetattr(fd[1], &mode) == 0);
        cfmakeraw(&mode);
        EXPECT(tcsetattr(fd[1], TCSANOW, &mode), 0);
    } else if (channel == TCP) {
        int listening = listener(TCP);
        if (listening < 0 || (connect_to(fd[1] = socket(AF_INET, SOCK_STREAM, 0), listening) && errno == ENETUNREACH))
            return false;
        fd[0] = EXPECT_ID(accept(listening, NULL, NULL));
        close(listening);
        set_option(fd[1], IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd[1], SOL_SOCKET, SO_SNDBUF, 1 << 16);
    } else {
        REQUIRE(socketpair(AF_UNIX, channel == UNIX ? SOCK_STREAM : SOCK_DGRAM, 0, fd) == 0);
        set_option(fd[1], SOL_SOCKET, SO_SNDBUF, 1 << 13);
    }
    for (int end = 0; end < 2 && fixture->of->variant[0] & TIMED; end++)
        set_timeouts(fd[end], 1000 * SECOND);
    return true;
}

// Also a pipe, for the calls that need one in between. One descriptor is both of its ends.
static bool open_channel_and_pipe(Fixture *fixture) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    fixture->fd[2] = EXPECT_ID(reopen(ends[0], O_RDWR));
    close(ends[0]);
    close(ends[1]);
    return open_channel(fixture);
}

static void split(struct iovec parts[3], unsigned char *bytes, long size) {
    long first = below(&own_random, size);
    parts[0] = (struct iovec){bytes, first};
    parts[1] = (struct iovec){bytes + first, 0};
    parts[2] = (struct iovec){bytes + first, size - first};
}

// Returns how much went: all of it, unless the call is one that stops at a full pipe.
static long send_some(Turn *turn, off_t from, long size) {
    int fd = turn->fd[1], between = turn->fd[2];
    bool is_pipe = channel_of(turn->fixture) == PIPE;
    struct iovec parts[3];
    split(parts, pattern + from, size);
    switch (turn->variant[1]) {
    case WRITE: return EXPECT(write(fd, pattern + from, size), size);
    case WRITEV: return EXPECT(writev(fd, parts, 3), size);
    case PWRITEV2: return EXPECT(pwritev2(fd, parts, 3, -1, 0), size);
    case SEND: return EXPECT(send(fd, pattern + from, size, 0), size);
    case SENDMSG: return EXPECT(sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0), size);
    case SENDFILE: return EXPECT_WITHIN(sendfile(fd, pattern_file, &from, size), is_pipe ? 1 : size, size);
    case VMSPLICE_IN: return EXPECT_WITHIN(vmsplice(fd, parts, 3, 0), 1, size);
    }
    long held = EXPECT_WITHIN(splice(pattern_file, &from, between, NULL, size, 0), 1, size);
    for (long left = held, moved; left > 0; left -= moved) {
        if (turn->variant[1] == TEE) {
            moved = EXPECT_WITHIN(tee(between, fd, left, 0), 1, left);
            EXPECT(read(between, turn->buffer, moved), moved);
        } else {
            moved = EXPECT_WITHIN(splice(between, NULL, fd, NULL, left, 0), is_pipe ? 1 : left, left);
        }
    }
    return held;
}

static long receive_some(Turn *turn, unsigned char *into, long size) {
    int fd = turn->fd[0];
    struct iovec parts[3];
    split(parts, into, size);
    switch (turn->variant[2]) {
    case READ: return EXPECT_WITHIN(read(fd, into, size), 1, size);
    case READV: return EXPECT_WITHIN(readv(fd, parts, 3), 1, size);
    case PREADV2: return EXPECT_WITHIN(preadv2(fd, parts, 3, -1, 0), 1, size);
    case RECV: return EXPECT_WITHIN(recv(fd, into, size, 0), 1, size);
    case RECV_ALL: return EXPECT(recv(fd, into, size, MSG_WAITALL), size);
    case RECVMSG_ALL: return EXPECT(recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, MSG_WAITALL), size);
    case VMSPLICE_OUT: return EXPECT_WITHIN(vmsplice(fd, parts, 3, 0), 1, size);
    }
    long held = EXPECT_WITHIN(splice(fd, NULL, turn->fd[2], NULL, size, 0), 1, size);
    return EXPECT(read(turn->fd[2], into, held), held);
}

static void require_nothing_more(Turn *turn) {
    int unread;
    meet(turn);
    if (!turn->sends)
        REQUIRE(ioctl(turn->fd[0], FIONREAD, &unread) == 0 && unread == 0);
}

// More than the channel holds. One side moves it in pieces, so that the other waits with part of a call done.
static void stream(Turn *turn) {
    long size = 1 + below(&turn->agreed, channel_of(turn->fixture) == PTY ? 1 << 16 : channel_of(turn->fixture) == TCP ? 1 << 19 : 1 << 18);
    long from = below(&turn->agreed, PATTERN_SIZE - size);
    bool is_piecemeal = turn->sends == (turn->variant[2] == RECV_ALL || turn->variant[2] == RECVMSG_ALL);
    for (long done = 0; done < size;) {
        long piece = is_piecemeal ? 1 + size / 4 : size;
        piece = piece < size - done ? piece : size - done;
        long moved = turn->sends ? send_some(turn, from + done, piece) : receive_some(turn, turn->buffer + done, piece);
        done += moved;
        if (is_piecemeal && below(&own_random, 1 + size / 4) < moved)
            dawdle();
    }
    REQUIRE(turn->sends || memcmp(turn->buffer, pattern + from, size) == 0);
    require_nothing_more(turn);
}

static void datagrams(Turn *turn) {
    enum { MESSAGES = 12, LONGEST = 4096 };
    struct mmsghdr messages[MESSAGES];
    struct iovec sent[MESSAGES], received[MESSAGES];
    for (int index = 0; index < MESSAGES; index++) {
        sent[index].iov_base = pattern + below(&turn->agreed, PATTERN_SIZE - LONGEST);
        sent[index].iov_len = 1 + below(&turn->agreed, LONGEST - 1);
        received[index] = (struct iovec){turn->buffer + index * LONGEST, LONGEST};
        messages[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = turn->sends ? &sent[index] : &received[index], .msg_iovlen = 1}};
    }
    if (turn->sends && turn->variant[1] == SENDMMSG) {
        EXPECT(sendmmsg(turn->fd[1], messages, MESSAGES, 0), MESSAGES);
    } else if (!turn->sends && turn->variant[2] == RECVMMSG) {
        EXPECT(recvmmsg(turn->fd[0], messages, MESSAGES, 0, NULL), MESSAGES);
    } else {
        for (int index = 0; index < MESSAGES; index++, dawdle()) {
            struct msghdr *message = &messages[index].msg_hdr;
            messages[index].msg_len = EXPECT(turn->sends ? sendmsg(turn->fd[1], message, 0) : recvmsg(turn->fd[0], message, 0), sent[index].iov_len);
        }
    }
    for (int index = 0; index < MESSAGES; index++) {
        REQUIRE(messages[index].msg_len == sent[index].iov_len);
        REQUIRE(turn->sends || memcmp(received[index].iov_base, sent[index].iov_base, sent[index].iov_len) == 0);
    }
    require_nothing_more(turn);
}

// There is nothing to wait for, but the kernel still fails it if a signal is pending.
static void drain_terminal(Turn *turn) {
    for (int count = 0; count < 100; count++)
        EXPECT(tcdrain(turn->fd[1]), 0);
}

static bool open_listener(Fixture *fixture) {
    if ((fixture->fd[0] = listener(channel_of(fixture))) < 0)
        return false;
    set_timeouts(fixture->fd[0], fixture->of->variant[0] & TIMED ? 1000 * SECOND : 0);
    return true;
}

static void connections(Turn *turn) {
    int fds[3];
    for (int index = 0; index < COUNT(fds); index++, dawdle()) {
        if (turn->sends) {
            fds[index] = EXPECT_ID(socket(channel_of(turn->fixture) == TCP ? AF_INET : AF_UNIX, SOCK_STREAM, 0));
            set_timeouts(fds[index], turn->variant[0] & TIMED ? 1000 * SECOND : 0);
            EXPECT(connect_to(fds[index], turn->fd[0]), 0);
        } else {
            fds[index] = EXPECT_ID(index % 2 ? accept(turn->fd[0], NULL, NULL) : accept4(turn->fd[0], NULL, NULL, SOCK_CLOEXEC));
        }
    }
    meet(turn);
    // With a reset, so that no port is left in TIME_WAIT.
    for (int index = 0; index < COUNT(fds); index++)
        REQUIRE(setsockopt(fds[index], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) == 0 && close(fds[index]) == 0);
}

enum { RECEIVING, SENDING, ACCEPTING, CONNECTING };

// Leaves in fd[0] a socket on which the call can only time out.
static bool open_dead_end(Fixture *fixture) {
    int *fd = fixture->fd, call = fixture->of->variant[1];
    if (call == ACCEPTING)
        return open_listener(fixture);
    if (call == CONNECTING) {
        fd[1] = listener(UNIX);
        fd[0] = socket(AF_UNIX, SOCK_STREAM, 0);
        EXPECT(connect_to(socket(AF_UNIX, SOCK_STREAM, 0), fd[1]), 0);
        return true;
    }
    bool is_open = open_channel(fixture);
    while (is_open && call == SENDING && send(fd[0], pattern, PATTERN_SIZE, MSG_DONTWAIT) > 0)
        continue;
    return is_open;
}

static void socket_timeout(Turn *turn) {
    long length = (1 + below(&own_random, 8)) * MILLISECOND;
    int fd = turn->fd[0];
    set_timeouts(fd, length);
    count_in_ticks(turn, length);
    switch (turn->variant[1]) {
    case RECEIVING: EXPECT(read(fd, turn->buffer, 1), -EAGAIN); break;
    case SENDING: EXPECT(write(fd, pattern, 1), -EAGAIN); break;
    case ACCEPTING: EXPECT(accept(fd, NULL, NULL), -EAGAIN); break;
    case CONNECTING: EXPECT(connect_to(fd, turn->fd[1]), -EAGAIN); break;
    }
    require_not_early(turn);
}

// It has no name to leave behind, and is opened through /proc.
static bool make_fifo(Fixture *fixture) {
    char path[64];
    snprintf(path, sizeof path, P_tmpdir "/blocking-%d-%ld", subject, now(CLOCK_MONOTONIC));
    if (mkfifo(path, 0600))
        return false;
    REQUIRE((fixture->fd[0] = open(path, O_PATH)) >= 0 && unlink(path) == 0);
    return true;
}

static void open_fifo(Turn *turn) {
    int fd = EXPECT_ID(reopen(turn->fd[0], turn->sends ? O_WRONLY : O_RDONLY));
    meet(turn);
    EXPECT(close(fd), 0);
}

// The rest never wait, but are long, and look for signals as they go.

enum { ZERO, URANDOM, GETRANDOM };

static bool open_device(Fixture *fixture) { return (fixture->fd[0] = open(fixture->of->variant[0] == ZERO ? "/dev/zero" : "/dev/urandom", O_RDONLY)) >= 0; }

static void read_device(Turn *turn) {
    long size = 16 + below(&own_random, turn->variant[0] == ZERO ? PATTERN_SIZE - 16 : PATTERN_SIZE / 4);
    unsigned char *tail = memcpy(turn->buffer + size - 16, pattern, 16);
    struct iovec parts[3];
    split(parts, turn->buffer, size);
    if (turn->variant[0] == GETRANDOM)
        EXPECT(syscall(SYS_getrandom, turn->buffer, size, 0L), size);
    else
        EXPECT(turn->variant[1] == READV ? readv(turn->fd[0], parts, 3) : read(turn->fd[0], turn->buffer, size), size);
    REQUIRE(memcmp(tail, pattern, 16) != 0);
}

enum { BY_PWRITE, BY_PWRITEV, BY_SENDFILE, BY_COPY_FILE_RANGE };

static bool open_scratch(Fixture *fixture) {
    fixture->fd[0] = EXPECT_ID(memfd_create("scratch", 0));
    return fixture->of->variant[0] != BY_COPY_FILE_RANGE || copy_file_range(pattern_file, &(off_t){0}, fixture->fd[0], NULL, 1, 0) == 1;
}

static void copy_file(Turn *turn) {
    long size = 1 + below(&own_random, PATTERN_SIZE - 1);
    off_t start = below(&own_random, PATTERN_SIZE - size), from = start;
    int fd = turn->fd[0];
    struct iovec parts[3];
    split(parts, pattern + start, size);
    EXPECT(lseek(fd, 0, SEEK_SET), 0);
    switch (turn->variant[0]) {
    case BY_PWRITE: EXPECT(pwrite(fd, pattern + start, size, 0), size); break;
    case BY_PWRITEV: EXPECT(pwritev(fd, parts, 3, 0), size); break;
    case BY_SENDFILE: EXPECT(sendfile(fd, pattern_file, &from, size), size); break;
    case BY_COPY_FILE_RANGE: EXPECT(copy_file_range(pattern_file, &from, fd, NULL, size, 0), size); break;
    }
    split(parts, turn->buffer, size);
    EXPECT(turn->variant[0] == BY_PWRITEV ? preadv(fd, parts, 3, 0) : pread(fd, turn->buffer, size, 0), size);
    REQUIRE(memcmp(turn->buffer, pattern + start, size) == 0);
}

static void allocate_file(Turn *turn) {
    EXPECT(fallocate(turn->fd[0], 0, 0, PATTERN_SIZE), 0);
    EXPECT(ftruncate(turn->fd[0], 0), 0);
}

// A folder that never changes.
static bool open_folder(Fixture *fixture) {
    char entries[4096];
    if ((fixture->fd[0] = open("/proc/sys/kernel", O_RDONLY | O_DIRECTORY)) < 0)
        return false;
    for (long length; (length = EXPECT_ID(syscall(SYS_getdents64, fixture->fd[0], entries, sizeof entries)));)
        fixture->value += length;
    return true;
}

static void list_folder(Turn *turn) {
    for (int count = 0; count < 4; count++) {
        EXPECT(lseek(turn->fd[0], 0, SEEK_SET), 0);
        EXPECT(syscall(SYS_getdents64, turn->fd[0], turn->buffer, PATTERN_SIZE), turn->fixture->value);
    }
}
