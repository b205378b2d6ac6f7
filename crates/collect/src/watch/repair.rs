//! Undoes what a stop does to a system call.
//!
//! To the kernel a ptrace interrupt looks like a pending signal. Most calls restart by themselves, but two kinds do not:
//!
//! - Some fail with `EINTR`: `epoll_wait`, `semop`, `sigtimedwait`, and sockets with a time-out. We turn the result
//!   into the kernel's own "restart unless a handler runs", so a real signal still gives `EINTR`. Only running
//!   threads are interrupted, so the call had just begun, and its time-out is not stretched.
//! - Some return a short count: a blocking write to a pipe or socket, and a large read of /dev/zero or of random
//!   bytes. We have the thread transfer the remainder, and then give it the whole count and its own registers.

use std::collections::VecDeque;

use whyslow_sys::regs::{self, Regs};
use whyslow_sys::wait::Stop;
use whyslow_sys::{Pid, Sysno, memory, procfs, ptrace};

use super::syscalls;

const ERESTARTNOHAND: i64 = 514;
/// The kernel never moves more in one call.
const MAX_TRANSFER_BYTES: u64 = 0x7fff_f000;
const MAX_IOVECS: u64 = 1024;

pub(super) enum Repair {
    Done,
    Finish(Box<Remainder>),
    Impossible,
}

/// The part of a transfer that the stop cut off.
pub(super) struct Remainder {
    /// As the program will get them back.
    original: Regs,
    call: Sysno,
    args: [u64; 6],
    /// Which of `args` is the buffer; its length follows.
    buffer_arg: usize,
    /// Address and length.
    buffers: VecDeque<(u64, u64)>,
    done_bytes: u64,
    in_call: bool,
    is_rewound: bool,
}

/// Looks at a thread that has just stopped. Clears `regs.syscall` if it is not on its way out of one.
pub(super) fn inspect(tid: Pid, regs: &mut Regs) -> Repair {
    // The number is left over from an earlier call if a signal handler is about to start.
    regs.syscall = regs.syscall.filter(|number| {
        syscalls::name(*number).starts_with("execve") || regs.follows_syscall_instruction(tid)
    });
    let Some(name) = regs.syscall.map(syscalls::name) else { return Repair::Done };
    // An interrupted close has closed the descriptor all the same.
    if regs.result() == -i64::from(libc::EINTR) && name != "close" {
        let mut restarting = *regs;
        restarting.set_result(-ERESTARTNOHAND);
        let is_repaired = regs::FIRST_ARG_SURVIVES && ptrace::set_registers(tid, &restarting).is_ok();
        return if is_repaired { Repair::Done } else { Repair::Impossible };
    }
    Remainder::of(tid, regs, name).map_or(Repair::Done, |remainder| Repair::Finish(Box::new(remainder)))
}

fn iovecs(tid: Pid, address: u64, count: u64) -> Option<VecDeque<(u64, u64)>> {
    let word = |address: u64| memory::read_array(tid, address).ok().map(u64::from_ne_bytes);
    (0..count.min(MAX_IOVECS))
        .map(|index| Some((word(address + index * 16)?, word(address + index * 16 + 8)?)))
        .collect()
}

fn has_handler(tid: Pid, signal: i32) -> bool {
    let caught =
        procfs::status_field(tid, "SigCgt").ok().and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    caught.is_none_or(|mask| mask >> (signal - 1) & 1 == 1)
}

impl Remainder {
    /// `None` if the call was complete, or could have been this short without us.
    fn of(tid: Pid, regs: &Regs, name: &str) -> Option<Self> {
        let done_bytes = u64::try_from(regs.result())
            .ok()
            .filter(|bytes| regs::FIRST_ARG_SURVIVES && (1..MAX_TRANSFER_BYTES).contains(bytes))?;
        let original_args @ [fd, address, length, ..] = regs.args();
        let (buffer_arg, buffers) = match name {
            "read" | "write" | "sendto" | "recvfrom" => {
                (1, [(address, length.min(MAX_TRANSFER_BYTES))].into())
            }
            "getrandom" => (0, [(fd, address.min(MAX_TRANSFER_BYTES))].into()),
            "readv" | "writev" => (1, iovecs(tid, address, length)?),
            "sendmsg" => {
                // msg_iov and msg_iovlen.
                let (vectors, count) = *iovecs(tid, address + 16, 1)?.front()?;
                (1, iovecs(tid, vectors, count)?)
            }
            _ => return None,
        };
        let mut remainder = Self {
            original: *regs,
            call: Sysno::read,
            args: original_args,
            buffer_arg,
            buffers,
            done_bytes: 0,
            in_call: false,
            is_rewound: false,
        };
        remainder.consume(done_bytes);
        remainder.buffers.front()?;

        let flags = match name {
            "sendto" | "recvfrom" => original_args[3] as i32,
            "sendmsg" => original_args[2] as i32,
            _ => 0,
        };
        let target = || procfs::descriptor_target(tid, fd).unwrap_or_default();
        let blocks = || {
            flags & libc::MSG_DONTWAIT == 0
                && procfs::descriptor_flags(tid, fd).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
        };
        remainder.call = match name {
            "getrandom" => Sysno::getrandom,
            "read" | "readv" => {
                matches!(&*target(), "/dev/zero" | "/dev/full" | "/dev/random" | "/dev/urandom")
                    .then_some(Sysno::read)?
            }
            "recvfrom" => (flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                && blocks()
                && is_stream(&target(), tid))
            .then_some(Sysno::recvfrom)?,
            _ if !blocks() => return None,
            _ if target().starts_with("socket:") => {
                // Had the peer gone in mid-call, the program would have got the short count and no signal.
                remainder.args = [fd, 0, 0, (flags | libc::MSG_NOSIGNAL) as u64, 0, 0];
                Sysno::sendto
            }
            // No stop cuts a write to a file short: the disk is full, or a further write would raise SIGXFSZ.
            _ if std::fs::metadata(format!("/proc/{tid}/fd/{fd}")).is_ok_and(|file| file.is_file()) => {
                return None;
            }
            _ => Sysno::write,
        };
        Some(remainder)
    }

    /// False if another thread has called exec, which killed this one and took over its id.
    pub fn is_still_of(&self, tid: Pid) -> bool {
        ptrace::registers(tid).is_ok_and(|regs| regs.sp() == self.original.sp())
    }

    fn consume(&mut self, mut bytes: u64) {
        self.done_bytes += bytes;
        while let Some((address, length)) = self.buffers.front_mut() {
            if bytes < *length {
                (*address, *length) = (*address + bytes, *length - bytes);
                return;
            }
            bytes -= *length;
            self.buffers.pop_front();
        }
    }

    /// Takes the result if `stop` is the exit from one of our calls. A failure ends the transfer.
    fn collect(&mut self, tid: Pid, stop: Stop) {
        if stop != Stop::Syscall {
            return;
        }
        self.in_call = !self.in_call;
        if !self.in_call {
            self.is_rewound = false;
            match ptrace::registers(tid) {
                Ok(regs) if regs.result() > 0 => self.consume(regs.result() as u64),
                Ok(regs) if regs.result_is_interruption() => {}
                _ => self.buffers.clear(),
            }
        }
    }

    /// Prepares the thread to go on with the transfer. Returns false if it is over.
    pub fn advance(&mut self, tid: Pid, stop: Stop) -> bool {
        self.collect(tid, stop);
        // A handler, or job control, would have cut the transfer short without us.
        let is_interrupted =
            stop == Stop::Group || matches!(stop, Stop::Signal(signal) if has_handler(tid, signal));
        let Some(&(address, length)) = self.buffers.front().filter(|_| !is_interrupted) else { return false };
        if !std::mem::replace(&mut self.is_rewound, true) {
            (self.args[self.buffer_arg], self.args[self.buffer_arg + 1]) = (address, length);
            let mut regs = self.original;
            regs.set_args(self.args);
            regs.rewind_syscall(self.call.id() as u64);
            return ptrace::set_registers(tid, &regs).is_ok();
        }
        true
    }

    /// Gives the thread the result of the whole transfer.
    pub fn conclude(mut self, tid: Pid) -> Option<Regs> {
        self.original.set_result(self.done_bytes as i64);
        let mut regs = self.original;
        if self.in_call {
            regs.skip_syscall();
        }
        ptrace::set_registers(tid, &regs).ok().map(|()| self.original)
    }
}

/// `MSG_WAITALL` means nothing to a datagram socket, where reading on would join two messages.
fn is_stream(target: &str, tid: Pid) -> bool {
    let inode = target.trim_start_matches("socket:[").trim_end_matches(']');
    let lists = |table: &str, column: usize, also: fn(&[&str]) -> bool| {
        let text = std::fs::read_to_string(format!("/proc/{tid}/net/{table}")).unwrap_or_default();
        text.lines()
            .map(|line| line.split_ascii_whitespace().collect::<Vec<_>>())
            .any(|row| row.get(column) == Some(&inode) && also(&row))
    };
    lists("unix", 6, |row| row[4] == "0001") || lists("tcp", 9, |_| true) || lists("tcp6", 9, |_| true)
}
