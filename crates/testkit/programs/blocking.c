// blocking SEED SECONDS [CASE|MANNER|held]...: computes and makes blocking system calls in a seeded random order, and
// fails if one gives what it would not without a profiler. The seed chooses the cases and the manners unless some are
// named. Each case runs at least once. `blocking list` and `blocking manners` give the names.
//
// Each lane is a thread of this process, and has a peer process for the other side of its calls. A witness process
// cleans up and reports on standard output, which works whether this process or its parent is killed:
//   manners NAME...
//   skipped CASE: WHY
//   started
//   passed CALLS | failed CALLS WHY
// With `held`, the seconds count from the end of standard input. Until then, each byte there is answered with `alive`
// once every lane has made progress.
#include "blocking_async.h"
#include "blocking_manners.h"
#include "blocking_transfers.h"
#include "blocking_waits.h"
#include <sys/resource.h>

// The patience is only there so that a broken run ends.
enum { CASES_PER_LANE = 12, PATIENCE_S = 40 };

static const Case cases[] = {
    {"pipe-write-read", open_channel, stream, PAIRED, 0, {PIPE, WRITE, READ}},
    {"pipe-writev-readv", open_channel, stream, PAIRED, 0, {PIPE, WRITEV, READV}},
    {"pipe-pwritev2-preadv2", open_channel, stream, PAIRED, 0, {PIPE, PWRITEV2, PREADV2}},
    {"pipe-sendfile", open_channel, stream, PAIRED, 0, {PIPE, SENDFILE, READ}},
    {"pipe-splice-in", open_channel_and_pipe, stream, PAIRED, 0, {PIPE, SPLICE_IN, READ}},
    {"pipe-splice-out", open_channel_and_pipe, stream, PAIRED, 0, {PIPE, WRITE, SPLICE_OUT}},
    {"pipe-tee", open_channel_and_pipe, stream, PAIRED, 0, {PIPE, TEE, READ}},
    {"pipe-vmsplice", open_channel, stream, PAIRED, 0, {PIPE, VMSPLICE_IN, VMSPLICE_OUT}},
    {"pty-write-read", open_channel, stream, PAIRED, 0, {PTY, WRITE, READ}},
    {"pty-writev-readv", open_channel, stream, PAIRED, 0, {PTY, WRITEV, READV}},
    {"pty-tcdrain", open_channel, drain_terminal, ALONE, 0, {PTY}},
    {"unix-write-read", open_channel, stream, PAIRED, 0, {UNIX, WRITE, READ}},
    {"unix-writev-readv-timed", open_channel, stream, PAIRED, 0, {UNIX | TIMED, WRITEV, READV}},
    {"unix-sendmsg-recv", open_channel, stream, PAIRED, 0, {UNIX, SENDMSG, RECV}},
    {"unix-send-recv-timed", open_channel, stream, PAIRED, 0, {UNIX | TIMED, SEND, RECV}},
    {"unix-recv-waitall", open_channel, stream, PAIRED, 0, {UNIX, SEND, RECV_ALL}},
    {"unix-recvmsg-waitall-timed", open_channel, stream, PAIRED, 0, {UNIX | TIMED, SEND, RECVMSG_ALL}},
    {"unix-sendfile", open_channel, stream, PAIRED, 0, {UNIX, SENDFILE, READ}},
    {"unix-splice-in", open_channel_and_pipe, stream, PAIRED, 0, {UNIX, SPLICE_IN, READ}},
    {"unix-splice-out", open_channel_and_pipe, stream, PAIRED, 0, {UNIX, WRITE, SPLICE_OUT}},
    {"tcp-write-read", open_channel, stream, PAIRED, 0, {TCP, WRITE, READ}},
    {"tcp-sendmsg-recv-timed", open_channel, stream, PAIRED, 0, {TCP | TIMED, SENDMSG, RECV}},
    {"tcp-recvmsg-waitall", open_channel, stream, PAIRED, 0, {TCP, SEND, RECVMSG_ALL}},
    {"tcp-recv-waitall-timed", open_channel, stream, PAIRED, 0, {TCP | TIMED, SEND, RECV_ALL}},
    {"tcp-sendfile", open_channel, stream, PAIRED, 0, {TCP, SENDFILE, READ}},
    {"tcp-splice-in", open_channel_and_pipe, stream, PAIRED, 0, {TCP, SPLICE_IN, READ}},
    {"tcp-splice-out", open_channel_and_pipe, stream, PAIRED, 0, {TCP, WRITE, SPLICE_OUT}},
    {"datagrams-timed", open_channel, datagrams, PAIRED, 0, {DATAGRAMS | TIMED, SENDMSG, RECV}},
    {"sendmmsg", open_channel, datagrams, PAIRED, 0, {DATAGRAMS, SENDMMSG, RECV}},
    {"recvmmsg", open_channel, datagrams, PAIRED, 0, {DATAGRAMS, SENDMSG, RECVMMSG}},
    {"unix-connect-accept", open_listener, connections, PAIRED, 0, {UNIX}},
    {"unix-connect-accept-timed", open_listener, connections, PAIRED, 0, {UNIX | TIMED}},
    {"tcp-connect-accept", open_listener, connections, PAIRED, 0, {TCP}},
    {"tcp-connect-accept-timed", open_listener, connections, PAIRED, 0, {TCP | TIMED}},
    {"unix-read-timeout", open_dead_end, socket_timeout, ALONE, 0, {UNIX, RECEIVING}},
    {"unix-write-timeout", open_dead_end, socket_timeout, ALONE, 0, {UNIX, SENDING}},
    {"unix-accept-timeout", open_dead_end, socket_timeout, ALONE, 0, {UNIX, ACCEPTING}},
    {"unix-connect-timeout", open_dead_end, socket_timeout, ALONE, 0, {UNIX, CONNECTING}},
    {"tcp-read-timeout", open_dead_end, socket_timeout, ALONE, 0, {TCP, RECEIVING}},
    {"tcp-accept-timeout", open_dead_end, socket_timeout, ALONE, 0, {TCP, ACCEPTING}},
    {"fifo-open", make_fifo, open_fifo, PAIRED, 0, {0}},

    {"zero-read", open_device, read_device, ALONE, 0, {ZERO, READ}},
    {"zero-readv", open_device, read_device, ALONE, 0, {ZERO, READV}},
    {"urandom-read", open_device, read_device, ALONE, 0, {URANDOM, READ}},
    {"getrandom", NULL, read_device, ALONE, 0, {GETRANDOM}},
    {"file-pwrite-pread", open_scratch, copy_file, ALONE, 0, {BY_PWRITE}},
    {"file-pwritev-preadv", open_scratch, copy_file, ALONE, 0, {BY_PWRITEV}},
    {"file-sendfile", open_scratch, copy_file, ALONE, 0, {BY_SENDFILE}},
    {"copy_file_range", open_scratch, copy_file, ALONE, 0, {BY_COPY_FILE_RANGE}},
    {"fallocate", open_scratch, allocate_file, ALONE, 0, {0}},
    {"getdents64", open_folder, list_folder, ALONE, 0, {0}},

    {"eventfd-read", open_event, read_event, PAIRED, 0, {0}},
    {"eventfd-write", open_event, write_event, PAIRED, 0, {0}},
    {"timerfd", open_timer, read_timer, ALONE, TIMERS, {0}},
    {"inotify", open_watch, read_watch, PAIRED, 0, {0}},
#ifdef SYS_poll
    {"poll", open_poller, poll_event, PAIRED, 0, {SYS_poll}},
    {"select", open_poller, poll_event, PAIRED, 0, {SYS_select}},
    {"epoll_wait", open_poller, poll_event, PAIRED, 0, {SYS_epoll_wait}},
#endif
    {"ppoll", open_poller, poll_event, PAIRED, 0, {SYS_ppoll, UNMASKED}},
    {"ppoll-masked", open_poller, poll_event, PAIRED, 0, {SYS_ppoll, MASKED}},
    {"pselect6", open_poller, poll_event, PAIRED, 0, {SYS_pselect6, UNMASKED}},
    {"pselect6-masked", open_poller, poll_event, PAIRED, 0, {SYS_pselect6, MASKED}},
    {"epoll_pwait", open_poller, poll_event, PAIRED, 0, {SYS_epoll_pwait, UNMASKED}},
    {"epoll_pwait-masked", open_poller, poll_event, PAIRED, 0, {SYS_epoll_pwait, MASKED}},
    {"epoll_pwait2", open_poller, poll_event, PAIRED, 0, {NR_EPOLL_PWAIT2, UNMASKED}},
    {"epoll_pwait2-masked", open_poller, poll_event, PAIRED, 0, {NR_EPOLL_PWAIT2, MASKED}},

    {"nanosleep", NULL, plain_sleep, ALONE, 0, {0}},
    {"clock_nanosleep", NULL, clock_sleep, ALONE, 0, {CLOCK_MONOTONIC, 0}},
    {"clock_nanosleep-boottime", NULL, clock_sleep, ALONE, 0, {CLOCK_BOOTTIME, 0}},
    {"clock_nanosleep-absolute", NULL, clock_sleep, ALONE, 0, {CLOCK_REALTIME, TIMER_ABSTIME}},

    {"futex-wait", NULL, futex_wait, PAIRED, 0, {FUTEX_WAIT}},
    {"futex-wait-bitset", NULL, futex_wait, PAIRED, 0, {FUTEX_WAIT_BITSET}},
    {"futex-wait-requeue-pi", has_futex_lock, futex_wait, PAIRED, 0, {FUTEX_WAIT_REQUEUE_PI}},
    {"futex-lock-pi", has_futex_lock, futex_lock, PAIRED, 0, {FUTEX_LOCK_PI}},
    {"futex-lock-pi2", has_futex_lock, futex_lock, PAIRED, 0, {LOCK_PI2}},
    {"futex_waitv", has_futex_call, futex_wait, PAIRED, 0, {NR_FUTEX_WAITV}},
    {"futex_wait", has_futex_call, futex_wait, PAIRED, 0, {NR_FUTEX_WAIT}},
    {"flock", open_lock_file, file_lock, PAIRED, 0, {FLOCK}},
    {"fcntl-lock", open_lock_file, file_lock, PAIRED, 0, {F_SETLKW}},
    {"fcntl-ofd-lock", open_lock_file, file_lock, PAIRED, 0, {F_OFD_SETLKW}},
    {"semop", has_semaphores, semaphore, PAIRED, 0, {SYS_semop}},
    {"semtimedop", has_semaphores, semaphore, PAIRED, 0, {SYS_semtimedop}},
    {"msgsnd-msgrcv", has_messages, messages, PAIRED, 0, {0}},
    {"mq-send-receive", open_queue, queue, PAIRED, 0, {0}},
    {"mq-timeout", open_queue, queue_timeout, ALONE, 0, {0}},

    {"sigtimedwait", NULL, wait_for_signal, PAIRED, 0, {0}},
    {"signalfd", open_signals, read_signal, PAIRED, 0, {0}},
    {"sigsuspend", catch_signal, suspend, PAIRED, HANDLERS, {SYS_rt_sigsuspend}},
    {"ppoll-signalled", catch_signal, suspend, PAIRED, HANDLERS, {SYS_ppoll}},
    {"pselect6-signalled", catch_signal, suspend, PAIRED, HANDLERS, {SYS_pselect6}},
    {"epoll_pwait-signalled", catch_signal, suspend, PAIRED, HANDLERS, {SYS_epoll_pwait}},
    {"pause", catch_signal, pause_for_signal, PAIRED, HANDLERS, {0}},
    {"wait4", NULL, wait_for_child, ALONE, CHILDREN, {SYS_wait4}},
    {"waitid", NULL, wait_for_child, ALONE, CHILDREN, {SYS_waitid}},
    {"waitid-pidfd", has_pidfd, wait_for_child, ALONE, CHILDREN, {NR_PIDFD_OPEN}},
    {"vfork", NULL, wait_in_vfork, ALONE, CHILDREN, {0}},
    {"job-control", NULL, job_control, ALONE, CHILDREN, {0}},
    {"suspended-reader", NULL, write_to_suspended_child, ALONE, CHILDREN | TIMERS, {0}},

    {"io_getevents", open_aio, aio, PAIRED, 0, {SYS_io_getevents}},
    {"io_pgetevents", open_aio, aio, PAIRED, 0, {SYS_io_pgetevents}},
    {"io_uring-wait", open_ring, ring_poll, PAIRED, 0, {SUBMIT_THEN_WAIT}},
    {"io_uring-submit-and-wait", open_ring, ring_poll, PAIRED, 0, {SUBMIT_AND_WAIT}},
    {"io_uring-timeout-request", open_ring, ring_timeout, ALONE, 0, {TIMEOUT_REQUEST}},
    {"io_uring-timeout-argument", open_ring, ring_timeout, ALONE, 0, {TIMEOUT_ARGUMENT}},
};
_Static_assert(COUNT(cases) <= MAX_CASES, "a lane can hold every case");

static uint64_t seed;
static long duration;
static int lane_count = 1;
static bool is_held, is_named[COUNT(cases)];

#define EACH_LANE(lane) for (Lane *lane = shared->lanes; lane < shared->lanes + lane_count; lane++)
#define EACH_FIXTURE(fixture) EACH_LANE(lane_) for (Fixture *fixture = lane_->fixtures; fixture < lane_->fixtures + lane_->count; fixture++)

// Separate random numbers for each purpose in each lane.
enum { FOR_THREAD, FOR_PEER, FOR_BOTH, FOR_SIGNALS };

static uint64_t seed_for(Lane *lane, int purpose) {
    uint64_t state = seed;
    state = draw(&state) + 4 * (lane - shared->lanes) + purpose;
    return draw(&state);
}

// The two sides follow the same sequence, and meet before and after each case that needs both.
static void play(Lane *lane, bool is_peer) {
    static unsigned char buffers[MAX_LANES][PATTERN_SIZE];
    uint64_t sequence = seed_for(lane, FOR_BOTH);
    Turn turn = {.lane = lane, .is_peer = is_peer, .buffer = buffers[lane - shared->lanes]};
    own_random = seed_for(lane, is_peer ? FOR_PEER : FOR_THREAD);
    if (!is_peer) {
        own_lane = lane;
        lane->tid = syscall(SYS_gettid);
        lane->is_ready = true;
    }
    if (has_manner[SANDBOXED])
        enter_sandbox();
    meet(&turn);
    bool has_pairs = false;
    for (int index = 0; index < lane->count; index++)
        has_pairs |= lane->fixtures[index].of->sides == PAIRED;
    for (long round = 0; lane->count > 0 && (has_pairs || !is_peer); round++) {
        if (!is_peer && round >= lane->count && now(CLOCK_MONOTONIC) >= shared->deadline)
            break;
        turn.fixture = &lane->fixtures[round < lane->count ? round : below(&sequence, lane->count)];
        const Case *current = turn.fixture->of;
        turn.variant = current->variant;
        turn.fd = turn.fixture->fd;
        turn.agreed = draw(&sequence);
        turn.sends = below(&turn.agreed, 2) == is_peer;
        turn.expires = below(&turn.agreed, 3) == 0 || current->sides == ALONE;
        if (is_peer && current->sides == ALONE)
            continue;
        if (!is_peer) {
            before_round();
            lane->doing = current->name;
        }
        doing = current->name;
        if (current->sides == PAIRED)
            meet(&turn);
        if (lane->is_over)
            return;
        if (is_peer && below(&own_random, 4))
            nap(2 * MILLISECOND);
        else
            compute();
        current->run(&turn);
        if (current->sides == PAIRED)
            meet(&turn);
        lane->rounds += !is_peer;
    }
    if (is_peer)
        return;
    lane->doing = doing = "finishing";
    lane->is_over = true;
    if (has_pairs)
        meet(&turn);
    after_last_round(lane);
}

static void *run_lane(void *lane) {
    play(lane, false);
    // The C library would make calls here that the sandbox forbids.
    syscall(SYS_exit, 0);
    return NULL;
}

static void run_peer(Lane *lane) { play(lane, true); }

static void run_signaller(Lane *lane) {
    own_random = seed_for(lane, FOR_SIGNALS);
    send_signal_stream(lane);
}

static pid_t helpers[2 * MAX_LANES];
static int helper_count;

// Nothing that the witness does is checked: it is there to outlast what is.
__attribute__((noreturn)) static void give_verdict(const char *why) {
    // Now, before the killing makes other things fail.
    if (shared->has_failed && !why)
        why = shared->failure;
    if (getppid() == subject)
        kill(subject, SIGKILL);
    for (int index = 0; index < helper_count; index++)
        if (helpers[index] && kill(helpers[index], SIGKILL) == 0)
            waitpid(helpers[index], NULL, 0);
    EACH_FIXTURE(fixture) remove_ipc(fixture);
    printf("%s %ld%s%s", why ? "failed" : "passed", shared->calls, why ? " " : "", why ? why : "");
    if (why && why != shared->failure)
        EACH_LANE(lane) printf("%s %s", lane == shared->lanes ? ", in" : " and", lane->doing);
    printf("\n");
    _exit(0);
}

static void start_helper(void (*run)(Lane *), Lane *lane, const sigset_t *mask) {
    pid_t helper = fork();
    if (helper < 0)
        give_verdict("no helper could be started");
    helpers[helper_count++] = helper;
    if (helper == 0) {
        REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && sigprocmask(SIG_SETMASK, mask, NULL) == 0);
        run(lane);
        _exit(0);
    }
}

static void check_helpers(void) {
    static char why[64];
    for (int index = 0, status; index < helper_count; index++) {
        if (helpers[index] && waitpid(helpers[index], &status, WNOHANG) > 0) {
            helpers[index] = 0;
            snprintf(why, sizeof why, "a helper was killed by signal %d", WTERMSIG(status));
            if (WIFSIGNALED(status))
                give_verdict(why);
        }
    }
}

static void witness(const sigset_t *mask) {
    EACH_FIXTURE(fixture) if (!make_ipc(fixture)) give_verdict("no System V object could be made");
    EACH_LANE(lane) {
        start_helper(run_peer, lane, mask);
        if (has_manner[SIGNAL_STREAM])
            start_helper(run_signaller, lane, mask);
    }
    printf("started\n");
    long rounds[MAX_LANES] = {0}, since = now(CLOCK_MONOTONIC);
    bool is_asked = false;
    while (getppid() == subject && !shared->has_failed) {
        char byte;
        bool have_all_moved = true;
        if (poll(&(struct pollfd){is_held ? STDIN_FILENO : -1, POLLIN, 0}, 1, 10) > 0) {
            is_held = is_asked = read(STDIN_FILENO, &byte, 1) == 1;
            if (!is_held)
                shared->deadline = now(CLOCK_MONOTONIC) + duration;
            EACH_LANE(lane) rounds[lane - shared->lanes] = lane->rounds;
        }
        check_helpers();
        // Two, since the round under way may have needed nothing more.
        EACH_LANE(lane) have_all_moved &= lane->rounds >= rounds[lane - shared->lanes] + 2;
        if (have_all_moved) {
            if (is_asked)
                printf("alive\n");
            is_asked = false;
            since = now(CLOCK_MONOTONIC);
            EACH_LANE(lane) rounds[lane - shared->lanes] = lane->rounds;
        } else if (now(CLOCK_MONOTONIC) > since + PATIENCE_S * SECOND) {
            give_verdict("the program is stuck");
        }
    }
    check_helpers();
    give_verdict(shared->has_finished || shared->has_failed ? NULL : "the program was killed");
}

// Returns what the manners forbid.
static int choose_manners(bool are_named) {
    int uses = 0, forbids = 0;
    for (int index = 0; index < COUNT(cases) && !are_named; index++)
        uses |= is_named[index] ? cases[index].uses : 0;
    printf("manners");
    for (int count = 0, first = below(&own_random, COUNT(manners)); count < COUNT(manners); count++) {
        int index = (first + count) % COUNT(manners);
        bool fits = !(manners[index].uses & forbids) && !(manners[index].forbids & uses);
        if (!are_named)
            has_manner[index] = index != PLAIN && below(&own_random, index == THREADS ? 2 : 4) == 0 && fits;
        if (!has_manner[index])
            continue;
        CHECK(fits || !"the manners go together");
        uses |= manners[index].uses;
        forbids |= manners[index].forbids;
        printf(" %s", manners[index].name);
    }
    printf("\n");
    return forbids;
}

static void prepare_lane(Lane *lane, bool are_named, int forbidden) {
    lane->doing = doing;
    for (int side = 0; side < 2; side++)
        lane->doorbell[side] = EXPECT_ID(eventfd(0, EFD_SEMAPHORE));
    int order[COUNT(cases)] = {0};
    for (int index = 0; index < COUNT(cases); index++) {
        int other = below(&own_random, index + 1);
        order[index] = order[other];
        order[other] = index;
    }
    for (int index = 0; index < COUNT(cases) && (are_named || lane->count < CASES_PER_LANE); index++) {
        const Case *chosen = &cases[order[index]];
        if (are_named ? !is_named[order[index]] : chosen->uses & forbidden)
            continue;
        Fixture *fixture = &lane->fixtures[lane->count];
        *fixture = (Fixture){.of = chosen, .ipc = -1};
        doing = chosen->name;
        if (chosen->uses & forbidden)
            printf("skipped %s: the manners rule it out\n", chosen->name);
        else if (chosen->prepare && !chosen->prepare(fixture))
            printf("skipped %s: %s\n", chosen->name, strerror(errno));
        else
            lane->count++;
    }
}

static bool name_case(const char *word) {
    for (int index = 0; index < COUNT(cases); index++)
        if (!strcmp(word, cases[index].name))
            return is_named[index] = true;
    return false;
}

static bool name_manner(const char *word) {
    for (int index = 0; index < COUNT(manners); index++)
        if (!strcmp(word, manners[index].name))
            return has_manner[index] = true;
    return false;
}

static int run_word(const char *word) {
    if (!strcmp(word, "exec"))
        return after_exec();
    if (!strcmp(word, "list")) {
        for (int index = 0; index < COUNT(cases); index++)
            puts(cases[index].name);
    } else if (!strcmp(word, "manners")) {
        for (int index = 0; index < COUNT(manners); index++)
            puts(manners[index].name);
    } else {
        CHECK(!"usage: blocking SEED SECONDS [CASE|MANNER|held]... | list | manners");
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return run_word(argc == 2 ? argv[1] : "");
    bool has_cases = false, has_manners = false;
    own_random = seed = strtoull(argv[1], NULL, 10);
    duration = atof(argv[2]) * SECOND;
    for (int index = 3; index < argc; index++) {
        if (name_case(argv[index]))
            has_cases = true;
        else if (name_manner(argv[index]))
            has_manners = true;
        else
            CHECK((is_held = !strcmp(argv[index], "held")) || !"a known word");
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    subject = getpid();

    int forbidden = choose_manners(has_manners);
    adopt_manners();
    for (int at = 0; at < PATTERN_SIZE; at += sizeof(uint64_t))
        memcpy(pattern + at, &(uint64_t){draw(&own_random)}, sizeof(uint64_t));
    pattern_file = EXPECT_ID(memfd_create("pattern", 0));
    EXPECT(write(pattern_file, pattern, PATTERN_SIZE), PATTERN_SIZE);
    if (has_manner[THREADS])
        lane_count = 2 + below(&own_random, MAX_LANES - 1);
    EACH_LANE(lane) prepare_lane(lane, has_cases, forbidden);
    doing = "starting";
    shared->deadline = is_held ? INT64_MAX : now(CLOCK_MONOTONIC) + duration;

    // The witness must survive Ctrl-C, to clean up.
    sigset_t all, mask;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &mask);
    pid_t child = fork_plainly();
    is_witnessed = true;
    if (child == 0)
        witness(&mask);
    sigprocmask(SIG_SETMASK, &mask, NULL);

    pthread_t threads[MAX_LANES];
    for (int index = 1; index < lane_count; index++)
        REQUIRE(pthread_create(&threads[index], NULL, run_lane, &shared->lanes[index]) == 0);
    play(shared->lanes, false);
    for (int index = 1; index < lane_count; index++)
        REQUIRE(pthread_join(threads[index], NULL) == 0);
    shared->has_finished = true;
    _exit(0);
}
