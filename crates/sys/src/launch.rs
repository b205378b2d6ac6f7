//! Starts a command in two steps, so that events can be attached before its first instruction.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use crate::{Pid, check, wait};

/// A forked child that has not yet run its command. Dropping it ends the child.
pub struct HeldChild {
    pid: Pid,
    gate: Option<PipeWriter>,
    exec_error: PipeReader,
}

impl HeldChild {
    /// Forks. The child inherits our signal mask, limits and priority, so call this before changing them.
    pub fn fork(command: &[OsString]) -> io::Result<Self> {
        Self::fork_with(command, &[])
    }

    /// As `fork`, with these variables set in the child's environment.
    pub fn fork_with(command: &[OsString], variables: &[(&str, OsString)]) -> io::Result<Self> {
        let inherited = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(set, _)| name != set));
        let all = inherited.chain(variables.iter().map(|(name, value)| (name.into(), value.clone())));
        let entries =
            all.map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        let envp: Vec<_> = entries.iter().map(|entry| entry.as_ptr()).chain([std::ptr::null()]).collect();
        let strings =
            command.iter().map(|arg| CString::new(arg.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let program = strings.first().ok_or(io::ErrorKind::NotFound)?;
        let argv: Vec<_> = strings.iter().map(|arg| arg.as_ptr()).chain([std::ptr::null()]).collect();
        let (gate_reader, gate) = io::pipe()?;
        let (exec_error, error_writer) = io::pipe()?;
        // SAFETY: the child neither allocates nor takes a lock, uses only buffers made before the fork, and
        // leaves through exec or _exit.
        let pid = unsafe {
            let pid = check(libc::fork())?;
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                // Rust's runtime ignores SIGPIPE, and the command would inherit that.
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                let mut byte = 0u8;
                if libc::read(gate_reader.as_raw_fd(), (&raw mut byte).cast(), 1) == 1 {
                    libc::execvpe(program.as_ptr(), argv.as_ptr(), envp.as_ptr());
                    libc::write(error_writer.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
                }
                libc::_exit(127);
            }
            pid
        };
        Ok(Self { pid, gate: Some(gate), exec_error })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the child run its command. Returns once exec has succeeded, or with exec's error.
    pub fn release(mut self) -> io::Result<Pid> {
        if let Some(gate) = &mut self.gate {
            gate.write_all(&[1])?;
        }
        let mut errno = [0; size_of::<i32>()];
        if self.exec_error.read_exact(&mut errno).is_ok() {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
        }
        self.gate = None;
        Ok(self.pid)
    }
}

impl Drop for HeldChild {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            // With the gate closed the child exits at once; there is nothing to learn from how.
            let _ = wait::block_on(self.pid);
        }
    }
}
