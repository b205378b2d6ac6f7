//! Runs a command to its end, and says what it used.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::signals::{self, Signals};
use crate::wait::{self, Change, Exit, Tallies, Usage};
use crate::{Pid, clock};

const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    pub exit: Exit,
    pub wall_ns: u64,
    pub usage: Usage,
    pub tallies: Tallies,
    /// A signal that asked whyslow to end meanwhile. The command got it too.
    pub end_request: Option<i32>,
}

pub fn run(command: &mut Command, signals: &Signals) -> io::Result<Timed> {
    // This also makes it a fork. After a vfork, the child's peak memory would start from all of ours.
    // SAFETY: the closure only makes a system call on a local, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            Ok(())
        });
    }
    let start_ns = clock::now_ns();
    let (pid, mut end_request) = (command.spawn()?.id() as Pid, None);
    loop {
        if let Some(Change::Exited { exit, usage, tallies }) = wait::poll(pid)? {
            let wall_ns = clock::now_ns() - start_ns;
            // Ctrl-C may have ended the command before we heard of it.
            let end_request = end_request.or_else(|| Some(signals.sleep(0)?.signal));
            return Ok(Timed { exit, wall_ns, usage, tallies, end_request });
        }
        if let Some(request) = signals.sleep(SECOND_NS) {
            end_request = Some(request.signal);
            if !request.from_terminal {
                signals::send(pid, request.signal)?;
            }
        }
    }
}
