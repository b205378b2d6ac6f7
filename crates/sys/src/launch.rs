//! Starts a command in two steps, so that events can be attached before its first instruction.

use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use crate::{Pid, check, wait};

/// What the child can be told to do. At any other byte, or with none, it exits.
const RUN: u8 = 1;
const COPY: u8 = 2;
const COPY_AND_AWAIT_EXEC: u8 = 3;
const EXIT: u8 = 0;

/// A forked child that has not yet run its command. Dropping it ends the child.
pub struct HeldChild {
    pid: Pid,
    gate: Option<PipeWriter>,
    /// An id, or a negated `errno`.
    replies: PipeReader,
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
        let (replies, reply_writer) = io::pipe()?;
        // SAFETY: the child neither allocates nor takes a lock, uses only buffers made before the fork, and
        // leaves through exec or _exit.
        let pid = unsafe {
            let pid = check(libc::fork())?;
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                // Rust's runtime ignores SIGPIPE, and the command would inherit that.
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                let exec = Exec { program: program.as_ptr(), argv: argv.as_ptr(), envp: envp.as_ptr() };
                exec.obey(gate_reader.as_raw_fd(), reply_writer.as_raw_fd());
            }
            pid
        };
        Ok(Self { pid, gate: Some(gate), replies })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// `None` if the child has closed its end instead.
    fn order(&mut self, order: u8) -> io::Result<Option<Pid>> {
        if let Some(gate) = &mut self.gate {
            gate.write_all(&[order])?;
        }
        let mut reply = [0; size_of::<i32>()];
        match self.replies.read_exact(&mut reply).map(|()| i32::from_ne_bytes(reply)) {
            Ok(negated @ ..0) => Err(io::Error::from_raw_os_error(-negated)),
            reply => Ok(reply.ok()),
        }
    }

    /// Lets the child run its command. Returns once exec has succeeded, or with exec's error.
    pub fn release(mut self) -> io::Result<Pid> {
        self.order(RUN)?;
        self.gate = None;
        Ok(self.pid)
    }

    /// Has a copy of the child run the command, as a child of ours, and holds the child on. Unless it `awaits_exec`,
    /// which a stop by job control can delay without end, a failed exec shows only as exit status 127.
    pub fn release_copy(&mut self, awaits_exec: bool) -> io::Result<Pid> {
        self.order(if awaits_exec { COPY_AND_AWAIT_EXEC } else { COPY })?
            .ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for HeldChild {
    fn drop(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            // A later child may hold the gate open too. There is nothing to learn from how this one exits.
            let _ = gate.write_all(&[EXIT]);
            let _ = wait::block_on(self.pid);
        }
    }
}

/// The child's side. Its methods are safe after a fork, if the pointers are as `execvpe` wants them.
struct Exec {
    program: *const c_char,
    argv: *const *const c_char,
    envp: *const *const c_char,
}

impl Exec {
    unsafe fn obey(&self, gate: RawFd, replies: RawFd) -> ! {
        // SAFETY: all zeros is a valid set, and the other pointers are to locals of the sizes given.
        unsafe {
            let (mut all, mut mask) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            loop {
                let mut order = EXIT;
                libc::read(gate, (&raw mut order).cast(), 1);
                match order {
                    RUN => self.run(&mask, replies),
                    COPY | COPY_AND_AWAIT_EXEC => {
                        // The terminal's signals are for the copies.
                        libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
                        reply(replies, self.copy(&mask, order == COPY_AND_AWAIT_EXEC));
                    }
                    _ => libc::_exit(127),
                }
            }
        }
    }

    unsafe fn run(&self, mask: &libc::sigset_t, errors: RawFd) -> ! {
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, mask, std::ptr::null_mut());
            libc::execvpe(self.program, self.argv, self.envp);
            reply(errors, negated_errno());
            libc::_exit(127)
        }
    }

    unsafe fn copy(&self, mask: &libc::sigset_t, awaits_exec: bool) -> i32 {
        let mut errors = [-1; 2];
        // SAFETY: with these flags clone is a fork. The pointers are to locals of the sizes given.
        unsafe {
            if awaits_exec && libc::pipe2(errors.as_mut_ptr(), libc::O_CLOEXEC) != 0 {
                return negated_errno();
            }
            let flags = i64::from(libc::CLONE_PARENT | libc::SIGCHLD);
            let mut outcome = match libc::syscall(libc::SYS_clone, flags, 0i64, 0i64, 0i64, 0i64) {
                0 => self.run(mask, errors[1]),
                -1 => negated_errno(),
                pid => pid as i32,
            };
            if awaits_exec {
                libc::close(errors[1]);
                libc::read(errors[0], (&raw mut outcome).cast(), size_of::<i32>());
                libc::close(errors[0]);
            }
            outcome
        }
    }
}

fn negated_errno() -> i32 {
    -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL)
}

fn reply(descriptor: RawFd, number: i32) {
    // SAFETY: the pointer is to a local of the size given.
    unsafe { libc::write(descriptor, (&raw const number).cast(), size_of::<i32>()) };
}

#[test]
fn copies_run_the_command_as_our_own_children() {
    let mut child = HeldChild::fork(&["sh", "-c", "exit 3"].map(OsString::from)).unwrap();
    for awaits_exec in [true, false] {
        let change = wait::block_on(child.release_copy(awaits_exec).unwrap()).unwrap();
        assert!(matches!(change, wait::Change::Exited { exit: wait::Exit::Code(3), .. }), "{change:?}");
    }
    let missing = HeldChild::fork(&["/no/such/program".into()]).unwrap().release_copy(true);
    assert_eq!(missing.unwrap_err().kind(), io::ErrorKind::NotFound);
}
