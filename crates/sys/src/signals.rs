//! Receives signals as events in a loop, with no handlers.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::{Pid, check, clock};

const WATCHED: [i32; 5] = [libc::SIGCHLD, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];

/// A signal that asks whyslow to end.
#[derive(Clone, Copy, Debug)]
pub struct EndRequest {
    pub signal: i32,
    /// Typed at the terminal, so that a launched command received it too.
    pub from_terminal: bool,
}

impl EndRequest {
    /// Ctrl-C or Ctrl-\. With a launched command, it is for that to say whether this ends anything.
    pub fn is_key_press(self) -> bool {
        self.from_terminal && matches!(self.signal, libc::SIGINT | libc::SIGQUIT)
    }
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and each pointer is to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Returns the mask as it was.
fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both pointers are to sets.
    unsafe { libc::pthread_sigmask(how, set, &mut previous) };
    previous
}

/// Leaves out a `SIGHUP` that `nohup` has had us ignore.
fn watched() -> impl Iterator<Item = i32> {
    // SAFETY: all zeros is a valid sigaction, and the call writes one.
    let ignores_hang_ups = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    WATCHED.into_iter().filter(move |signal| *signal != libc::SIGHUP || !ignores_hang_ups)
}

/// While this lives, the watched signals are blocked in this thread and in those that it starts.
pub struct Signals {
    fd: OwnedFd,
    previous_mask: libc::sigset_t,
}

impl Signals {
    pub fn watch() -> io::Result<Self> {
        // SAFETY: neither call sets a handler. An ignored SIGCHLD would discard exit statuses, and a file size limit
        // should fail a write, not kill.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
        Self::of(set_of(watched()))
    }

    /// Only the changes of children and traced threads. Whatever else watches them must `hear_of_children(false)`.
    pub fn of_children() -> io::Result<Self> {
        Self::of(set_of([libc::SIGCHLD]))
    }

    fn of(set: libc::sigset_t) -> io::Result<Self> {
        let previous_mask = change_mask(libc::SIG_BLOCK, &set);
        // SAFETY: the pointer is to a set, and signalfd returns a new descriptor that nothing else owns.
        let fd = unsafe {
            OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?)
        };
        Ok(Self { fd, previous_mask })
    }

    pub fn hear_of_children(&self, hears: bool) {
        let set = set_of(watched().filter(|signal| hears || *signal != libc::SIGCHLD));
        // SAFETY: the descriptor is a signalfd, and the pointer is to a set.
        unsafe { libc::signalfd(self.fd.as_raw_fd(), &set, 0) };
    }

    /// Sleeps until a child or traced thread changes state, a request to end arrives, or the time is up.
    pub fn sleep(&self, timeout_ns: u64) -> Option<EndRequest> {
        self.sleep_unless_readable(None, timeout_ns)
    }

    /// As `sleep`, and also wakes when `other` can be read.
    pub fn sleep_unless_readable(&self, other: Option<BorrowedFd>, timeout_ns: u64) -> Option<EndRequest> {
        let info = self.receive(other, timeout_ns).filter(|info| info.ssi_signo != libc::SIGCHLD as u32)?;
        Some(EndRequest { signal: info.ssi_signo as i32, from_terminal: info.ssi_code == libc::SI_KERNEL })
    }

    /// For `of_children`. Returns whether a change is what ended the sleep.
    pub fn sleep_until_child_changes(&self, other: BorrowedFd, timeout_ns: u64) -> bool {
        self.receive(Some(other), timeout_ns).is_some()
    }

    fn receive(&self, other: Option<BorrowedFd>, timeout_ns: u64) -> Option<libc::signalfd_siginfo> {
        poll([Some(self.fd.as_fd()), other], Some(timeout_ns)).then_some(())?;
        // SAFETY: all zeros is a valid signalfd_siginfo, and `read` is given its size.
        unsafe {
            let mut info: libc::signalfd_siginfo = std::mem::zeroed();
            (libc::read(self.fd.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info)) > 0).then_some(info)
        }
    }
}

/// Returns whether one of them can be read.
fn poll<const N: usize>(descriptors: [Option<BorrowedFd>; N], timeout_ns: Option<u64>) -> bool {
    let descriptors = descriptors.map(|fd| fd.map_or(-1, |fd| fd.as_raw_fd()));
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let timeout = timeout_ns.map(clock::timespec);
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the pointers are to locals or null, and the length is that of `watched`.
    unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, timeout, std::ptr::null()) > 0 }
}

pub fn sleep_until_readable(descriptor: BorrowedFd) {
    poll([Some(descriptor)], None);
}

impl Drop for Signals {
    fn drop(&mut self) {
        // Requests that came during the run are already answered by its end.
        for _ in WATCHED {
            self.sleep(0);
        }
        change_mask(libc::SIG_SETMASK, &self.previous_mask);
    }
}

/// While this lives, Ctrl-Z and its kin wait for `submit`, in this thread and in those that it starts.
pub struct JobControl {
    previous_mask: libc::sigset_t,
}

impl JobControl {
    const SIGNALS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

    pub fn defer() -> Self {
        Self { previous_mask: change_mask(libc::SIG_BLOCK, &set_of(Self::SIGNALS)) }
    }

    pub fn wants_us_stopped(&self) -> bool {
        let mut pending = set_of([]);
        // SAFETY: each pointer is to that set.
        unsafe {
            libc::sigpending(&mut pending);
            Self::SIGNALS.iter().any(|signal| {
                libc::sigismember(&pending, *signal) == 1
                    && libc::sigismember(&self.previous_mask, *signal) == 0
            })
        }
    }

    /// Returns once we are continued. A `SIGCONT` that came meanwhile has withdrawn the request.
    pub fn submit(&self) {
        change_mask(libc::SIG_SETMASK, &change_mask(libc::SIG_SETMASK, &self.previous_mask));
    }
}

impl Drop for JobControl {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.previous_mask);
    }
}

/// Sends `signal` to one process.
pub fn send(pid: Pid, signal: i32) -> io::Result<()> {
    assert!(pid > 0, "0 and below address groups of processes");
    // SAFETY: kill touches no memory.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}
