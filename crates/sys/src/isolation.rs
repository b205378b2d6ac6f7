//! Keeps a child, and all that it starts, away from this process's terminal and descriptors.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, DumpableBehavior, Signal};

use crate::Pid;

/// Closes `/proc/self/fd` and ptrace to the user's other processes. A child is open to them again once it execs.
pub fn hide_descriptors() -> io::Result<()> {
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The child gets a session with no terminal, and `SIGTERM` when the thread that starts it ends.
pub fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            process::setsid()?;
            Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)
        })
    }
}

/// Kills whatever is left in the process group of a child that was started `in_own_session`.
pub fn kill_group(leader: Pid) {
    if let Some(group) = process::Pid::from_raw(leader) {
        // It fails only if nothing is left that we may kill.
        let _ = process::kill_process_group(group, Signal::KILL);
    }
}
