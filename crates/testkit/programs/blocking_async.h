// The cases of blocking.c for Linux AIO and io_uring.
#pragma once
#include "blocking_waits.h"
#include <linux/aio_abi.h>
#include <linux/io_uring.h>

static bool open_aio(Fixture *fixture) {
    return open_event(fixture) && has_call(fixture->of->variant[0]) && syscall(SYS_io_setup, 4L, &fixture->value) == 0;
}

// One request is done at once and one waits for the peer, so that an interrupted call returns half.
static void aio(Turn *turn) {
    struct iocb at_once = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = pattern_file, .aio_buf = (uintptr_t)turn->buffer, .aio_nbytes = 1};
    struct iocb later = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = turn->fd[0], .aio_buf = POLLIN};
    if (turn->is_peer) {
        if (!turn->expires)
            post_event(turn->fd[0], 1);
        return;
    }
    if (!turn->expires)
        EXPECT(syscall(SYS_io_submit, turn->fixture->value, 2L, (struct iocb *[]){&at_once, &later}), 2);
    struct io_event events[2];
    uint64_t mask = blocked_signals() ^ signal_bit(SIGUSR2);
    compute();
    EXPECT_WAIT(turn, syscall(turn->variant[0], turn->fixture->value, 2L, 2L, events, timeout(turn), (long[]){(long)&mask, SIGSET_SIZE}), 2, 0);
    if (!turn->expires)
        take_event(turn->fd[0], 1);
}

typedef struct {
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *entries;
} Ring;

enum { SUBMIT_THEN_WAIT, SUBMIT_AND_WAIT, TIMEOUT_REQUEST, TIMEOUT_ARGUMENT };

static bool open_ring(Fixture *fixture) {
    Ring *ring = fixture->memory = calloc(1, sizeof *ring);
    struct io_uring_params *layout = &ring->layout;
    int fd = fixture->fd[1] = syscall(SYS_io_uring_setup, 1L, layout);
    // Every kernel with this feature maps both queues at once, and they fit a page.
    if (fd < 0 || !(layout->features & IORING_FEAT_EXT_ARG))
        return false;
    ring->queues = mmap(NULL, layout->sq_off.array + sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING);
    ring->entries = mmap(NULL, sizeof *ring->entries, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES);
    REQUIRE(ring->queues != MAP_FAILED && ring->entries != MAP_FAILED);
    return open_event(fixture);
}

static atomic_uint *ring_counter(Ring *ring, unsigned offset) { return (atomic_uint *)(ring->queues + offset); }

// Having submitted, the call reports success even if its wait is cut short. Only the queue shows that.
static void complete_request(Turn *turn, struct io_uring_sqe request, int result) {
    Ring *ring = turn->fixture->memory;
    long fd = turn->fd[1], to_submit = turn->variant[0] != SUBMIT_THEN_WAIT;
    ring->entries[0] = request;
    ++*ring_counter(ring, ring->layout.sq_off.tail);
    if (!to_submit) {
        EXPECT(syscall(SYS_io_uring_enter, fd, 1L, 0L, 0L, NULL, 0L), 1);
        compute();
    }
    EXPECT(syscall(SYS_io_uring_enter, fd, to_submit, 1L, (long)IORING_ENTER_GETEVENTS, NULL, 0L), to_submit);
    atomic_uint *head = ring_counter(ring, ring->layout.cq_off.head), *tail = ring_counter(ring, ring->layout.cq_off.tail);
    struct io_uring_cqe *completions = (struct io_uring_cqe *)(ring->queues + ring->layout.cq_off.cqes);
    REQUIRE(*tail == *head + 1 && completions[*head % ring->layout.cq_entries].res == result);
    ++*head;
}

static void ring_poll(Turn *turn) {
    if (turn->is_peer) {
        post_event(turn->fd[0], 1);
        return;
    }
    complete_request(turn, (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = turn->fd[0], .poll_events = POLLIN}, POLLIN);
    take_event(turn->fd[0], 1);
}

static void ring_timeout(Turn *turn) {
    struct io_uring_getevents_arg argument = {.ts = (uintptr_t)timeout(turn)};
    long flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    if (turn->variant[0] == TIMEOUT_REQUEST)
        complete_request(turn, (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = argument.ts, .len = 1}, -ETIME);
    else
        EXPECT(syscall(SYS_io_uring_enter, turn->fd[1], 0L, 1L, flags, &argument, sizeof argument), -ETIME);
    require_not_early(turn);
}
