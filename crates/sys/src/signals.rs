//! Receives signals as events in a loop, with no handlers.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::{Pid, check, clock};

const WATCHED: [i32; 5] = [libc::SIGCHLD, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];

/// A signal that asks whyslow to end.
#[derive(Clone, Copy, Debug)]
pub struct EndRequest {
    pub signal: i32,
    /// Typed at the terminal, so that a launched command received it too.
    pub from_terminal: bool,
}

/// While this lives, the watched signals are blocked in this thread and in those that it starts.
pub struct Signals {
    fd: OwnedFd,
    previous_mask: libc::sigset_t,
}

impl Signals {
    pub fn watch() -> io::Result<Self> {
        // SAFETY: all zeros is valid for these C structures, each pointer is to a local, and signalfd returns a
        // new descriptor that nothing else owns.
        unsafe {
            let (mut set, mut previous_mask) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigemptyset(&mut set);
            for signal in WATCHED {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                // Respect nohup.
                if signal != libc::SIGHUP || action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, signal);
                }
            }
            // An ignored SIGCHLD would discard exit statuses; a file size limit should fail a write, not kill.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut previous_mask);
            let fd = check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self { fd: OwnedFd::from_raw_fd(fd), previous_mask })
        }
    }

    /// Sleeps until a child or traced thread changes state, a request to end arrives, or the time is up.
    pub fn sleep(&self, timeout_ns: u64) -> Option<EndRequest> {
        self.sleep_unless_readable(None, timeout_ns)
    }

    /// As `sleep`, and also wakes when `other` can be read.
    pub fn sleep_unless_readable(&self, other: Option<BorrowedFd>, timeout_ns: u64) -> Option<EndRequest> {
        let descriptors = [self.fd.as_raw_fd(), other.map_or(-1, |other| other.as_raw_fd())];
        let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the pointers are to locals, all zeros is a valid signalfd_siginfo, and `read` is given its size.
        unsafe {
            if libc::ppoll(watched.as_mut_ptr(), 2, &clock::timespec(timeout_ns), std::ptr::null()) <= 0 {
                return None;
            }
            let mut info: libc::signalfd_siginfo = std::mem::zeroed();
            let read = libc::read(watched[0].fd, (&raw mut info).cast(), size_of_val(&info));
            let signal = info.ssi_signo as i32;
            (read > 0 && signal != libc::SIGCHLD)
                .then_some(EndRequest { signal, from_terminal: info.ssi_code == libc::SI_KERNEL })
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // Requests that came during the run are already answered by its end.
        for _ in WATCHED {
            self.sleep(0);
        }
        // SAFETY: the mask is the one that pthread_sigmask gave us.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous_mask, std::ptr::null_mut()) };
    }
}

/// Sends `signal` to one process.
pub fn send(pid: Pid, signal: i32) -> io::Result<()> {
    assert!(pid > 0, "0 and below address groups of processes");
    // SAFETY: kill touches no memory.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}
