//! Requests of ptrace(2). All must come from the thread that attached. When that thread ends, its tracees run on.

use std::io;
use std::mem::size_of;

use crate::regs::Regs;
use crate::{Pid, check};

/// Makes a request whose arguments are plain numbers.
fn request(request: impl Into<i64>, tid: Pid, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: none of the requests that come here treats an argument as a pointer into this process.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), tid as i64, address, data) }).map(drop)
}

/// Makes a request that writes a `T`.
///
/// # Safety
/// `T` is the plain C type that the request writes.
unsafe fn query<T>(request: impl Into<i64>, tid: Pid) -> io::Result<T> {
    // SAFETY: all zeros is a valid `T`, and the kernel writes one.
    unsafe {
        let mut answer: T = std::mem::zeroed();
        check(libc::syscall(libc::SYS_ptrace, request.into(), tid as i64, 0i64, &raw mut answer))?;
        Ok(answer)
    }
}

/// Attaches without stopping the thread or sending it a signal.
pub fn seize(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, 0, 0)
}

/// As `seize`, and to each thread and process that it starts. All of them stop at their births and execs.
pub fn seize_with_descendants(tid: Pid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC;
    request(libc::PTRACE_SEIZE, tid, 0, options as u64)
}

/// Stops a seized thread wherever it is. A system call that it is in takes this for a signal.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, tid, 0, 0)
}

/// Lets a stopped thread go, delivering `signal` unless it is 0.
pub fn detach(tid: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH, tid, 0, signal as u64)
}

/// As `detach`, but stays attached.
pub fn resume(tid: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_CONT, tid, 0, signal as u64)
}

/// Leaves a thread that job control has stopped to wait for `SIGCONT`, after which it stops again.
pub fn listen(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_LISTEN, tid, 0, 0)
}

/// Writes even to code, of which the process then gets a private copy.
pub fn write_word(tid: Pid, address: u64, word: u64) -> io::Result<()> {
    request(libc::PTRACE_POKEDATA, tid, address, word)
}

/// The thread that a stopped one has just started, or the id that it had before its exec.
pub fn event_thread(tid: Pid) -> io::Result<Pid> {
    // SAFETY: this request writes an unsigned long.
    unsafe { query::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG, tid) }.map(|other| other as Pid)
}

/// What sent a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// A descriptor of its sender's, through `O_ASYNC`.
    Descriptor(i32),
    /// A POSIX timer that was given this value.
    Timer(u64),
    Other,
}

/// For a thread that is about to receive a signal.
pub fn signal_sender(tid: Pid) -> io::Result<Sender> {
    /// `POLL_IN` to `POLL_HUP`.
    const POLL_CODES: std::ops::RangeInclusive<i32> = 1..=6;
    // SAFETY: this request writes a siginfo_t, which is 128 bytes.
    let words = unsafe { query::<[u64; 16]>(libc::PTRACE_GETSIGINFO, tid) }?;
    // si_code, and the place that si_fd and si_value share.
    Ok(match (words[1] as i32, words[3]) {
        (libc::SI_TIMER, value) => Sender::Timer(value),
        (code, descriptor) if POLL_CODES.contains(&code) => Sender::Descriptor(descriptor as i32),
        _ => Sender::Other,
    })
}

/// The floating-point and vector registers, as `xsave` stores them. Empty on other processors.
pub fn vector_state(tid: Pid) -> io::Result<Vec<u8>> {
    const NT_X86_XSTATE: i64 = 0x202;
    if !cfg!(target_arch = "x86_64") {
        return Ok(Vec::new());
    }
    let mut state = vec![0u8; 4096];
    let mut vector = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
    let request = i64::from(libc::PTRACE_GETREGSET);
    // SAFETY: the kernel writes at most `iov_len` bytes to `state`.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, tid as i64, NT_X86_XSTATE, &raw mut vector) })?;
    state.truncate(vector.iov_len);
    Ok(state)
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
