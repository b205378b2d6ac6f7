//! The ptrace requests that stop a thread for a moment. All must come from the thread that called `seize`.

use std::io;
use std::mem::size_of;

use crate::regs::Regs;
use crate::{Pid, check};

/// Makes a request whose arguments are plain numbers.
fn request(request: impl Into<i64>, tid: Pid, data: i32) -> io::Result<()> {
    // SAFETY: none of the requests that come here treats an argument as a pointer.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), tid as i64, 0i64, data as i64) }).map(drop)
}

/// Attaches without stopping the thread or sending it a signal. If we die, it runs on.
pub fn seize(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACESYSGOOD)
}

/// Asks a seized thread to stop before it next runs user code.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, tid, 0)
}

/// Lets a stopped thread go, delivering `signal` unless it is 0.
pub fn detach(tid: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH, tid, signal)
}

/// Resumes a stopped thread until it next enters or leaves a system call.
pub fn run_to_syscall(tid: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_SYSCALL, tid, signal)
}

pub fn registers(tid: Pid) -> io::Result<Regs> {
    // SAFETY: all zeros is a valid set of registers.
    let mut raw: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    transfer(libc::PTRACE_GETREGSET, tid, &mut raw)?;
    Ok(Regs { raw, syscall: Regs::read_syscall(tid, &raw) })
}

pub fn set_registers(tid: Pid, regs: &Regs) -> io::Result<()> {
    transfer(libc::PTRACE_SETREGSET, tid, &mut regs.raw.clone())
}

fn transfer(request: impl Into<i64>, tid: Pid, raw: &mut libc::user_regs_struct) -> io::Result<()> {
    let size = size_of::<libc::user_regs_struct>();
    let mut vector = libc::iovec { iov_base: std::ptr::from_mut(raw).cast(), iov_len: size };
    let kind = libc::NT_PRSTATUS as i64;
    // SAFETY: the kernel reads or writes at most `iov_len` bytes of `raw`, which holds only integers.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), tid as i64, kind, &raw mut vector) })?;
    if vector.iov_len == size {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a 32-bit thread"))
    }
}
