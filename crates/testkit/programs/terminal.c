// terminal suspend|interrupt MILLISECONDS COMMAND...: plays a shell and its user. It runs COMMAND, which is to run
// `repl`, as the foreground job of a new terminal, and presses Ctrl-Z and types `fg` several times, or presses Ctrl-C
// twice, that far apart. It fails if the repl is harmed or anything is printed over it. Then it types `quit`, prints
// what follows on the terminal, and exits as the job did.
#include "common.h"
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

// Only there so that a broken test ends.
enum { PATIENCE_MS = 40000 };

static int keyboard, terminal;
static pid_t job;
static char line[4096];

static void require(int condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "expected %s; the last line was: %s\n", what, line);
    // The job may have left the repl behind, in its group.
    kill(-job, SIGKILL);
    _exit(1);
}

static void type(const char *keys) { CHECK(write(keyboard, keys, strlen(keys)) == (long)strlen(keys)); }

static int has_output(int wait_ms) { return poll(&(struct pollfd){keyboard, POLLIN, 0}, 1, wait_ms) == 1; }

static const char *next_line(void) {
    memset(line, 0, sizeof line);
    for (char *at = line; at < line + sizeof line - 1 && (at == line || at[-1] != '\n'); at++)
        require(has_output(PATIENCE_MS) && read(keyboard, at, 1) == 1, "a line");
    return line;
}

static void expect_repl(pid_t repl) {
    char answer[64];
    snprintf(answer, sizeof answer, "repl %d %d 1\n", repl, job);
    type("who\n");
    require(!strcmp(next_line(), answer), "only the repl, in the foreground, under the same parent");
    require(waitpid(job, NULL, WNOHANG | WUNTRACED) == 0, "the job to be waiting");
}

static int is_stopped(pid_t pid) {
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    require(file && fscanf(file, "%*d (repl) %c", &state) == 1, "the repl to be alive");
    fclose(file);
    return state == 'T' || state == 't';
}

static void suspend_and_resume(pid_t repl) {
    int status;
    type("\x1a");
    for (int waited = 0; waitpid(job, &status, WNOHANG | WUNTRACED) != job; waited++, usleep(1000))
        require(waited < PATIENCE_MS, "the job to stop");
    require(WIFSTOPPED(status), "the job to stop, not to end");
    for (int waited = 0; !is_stopped(repl); waited++, usleep(1000))
        require(waited < PATIENCE_MS, "the repl to stop");
    CHECK(tcsetpgrp(terminal, getpgrp()) == 0);
    usleep(10000);
    CHECK(tcsetpgrp(terminal, job) == 0 && kill(-job, SIGCONT) == 0);
}

static void start_job(char **command) {
    struct termios mode;
    CHECK(setsid() > 0 && (keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0 && unlockpt(keyboard) == 0);
    CHECK((terminal = open(ptsname(keyboard), O_RDWR | O_CLOEXEC)) >= 0 && tcgetattr(terminal, &mode) == 0);
    // So that the screen has what the job wrote, all of it and nothing else.
    mode.c_lflag = (mode.c_lflag & ~ECHO) | NOFLSH;
    mode.c_oflag &= ~OPOST;
    CHECK(tcsetattr(terminal, TCSANOW, &mode) == 0 && ioctl(terminal, TIOCSWINSZ, &(struct winsize){50, 120, 0, 0}) == 0);
    signal(SIGTTOU, SIG_IGN);
    CHECK((job = fork()) >= 0);
    if (job == 0) {
        CHECK(setpgid(0, 0) == 0 && tcsetpgrp(terminal, getpid()) == 0);
        signal(SIGTTOU, SIG_DFL);
        signal(SIGTSTP, SIG_DFL);
        for (int fd = 0; fd < 3; fd++)
            dup2(terminal, fd);
        execv(command[0], command);
        CHECK(!"exec");
    }
    // Closing the terminal at exit would send it.
    signal(SIGHUP, SIG_IGN);
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    int gap_ms = atoi(argv[2]);
    pid_t repl;
    start_job(argv + 3);
    type("who\n");
    // Notes may come before the repl's first word.
    while (sscanf(next_line(), "repl %d", &repl) != 1)
        continue;
    if (!strcmp(argv[1], "suspend")) {
        for (int round = 0; round < 8; round++) {
            usleep(rand() % (gap_ms * 1000));
            suspend_and_resume(repl);
            expect_repl(repl);
        }
    } else {
        for (int press = 0; press < 2; press++) {
            type("\x03");
            require(!strcmp(next_line(), "interrupted\n"), "the repl to be interrupted");
            // After the second, for longer than a profiler might wait for its command to end.
            usleep(press ? 2500000 : gap_ms * 1000);
            expect_repl(repl);
        }
    }
    type("quit\n");
    // The terminal holds less than a report, so it is read as the job ends.
    int status = 0;
    for (int has_ended = 0, waited = 0; !has_ended || has_output(0); waited++) {
        require(waited < PATIENCE_MS, "the job to end");
        long length = has_output(1) ? read(keyboard, line, sizeof line - 1) : 0;
        CHECK(length >= 0 && write(STDOUT_FILENO, line, length) == length);
        has_ended = has_ended || waitpid(job, &status, WNOHANG) == job;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
