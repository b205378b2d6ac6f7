//! Has a traced thread make itself a timer on its own CPU time, which no other process can do for it.
//!
//! The thread is sent on a detour through a *stub*, which lies in unused bytes at the end of its private copy of the
//! vDSO. One write of registers starts the detour, and the stub finds its own way back, so it does not matter when the
//! tracer dies. The way back is kept in a register that is dead after a system call, so a detour can start only there.

/// Assembles a processor's stub between its two labels, with its setting at the label `6`.
macro_rules! stub {
    ($($line:literal,)*) => {
        std::arch::global_asm!(
            ".pushsection .rodata.whyslow_stub, \"a\"",
            ".balign 8",
            ".globl whyslow_stub_start, whyslow_stub_end",
            ".hidden whyslow_stub_start, whyslow_stub_end",
            "whyslow_stub_start:",
            $($line,)*
            ".balign 8",
            "6:",
            ".zero {setting_bytes}",
            "whyslow_stub_end:",
            ".popsection",
            exec_again = const super::EXEC_AGAIN,
            ignore_signal = const super::IGNORE_SIGNAL,
            sleep = const super::SLEEP,
            sleep_ns = const super::SLEEP_NS,
            nanosleep = const libc::SYS_nanosleep,
            value = const super::TIMER_VALUE,
            setting_bytes = const super::SETTING_BYTES,
            sig_ign = const libc::SIG_IGN,
            to_thread = const libc::SIGEV_THREAD_ID,
            clock = const libc::CLOCK_THREAD_CPUTIME_ID,
            execve = const libc::SYS_execve,
            exit_group = const libc::SYS_exit_group,
            gettid = const libc::SYS_gettid,
            rt_sigaction = const libc::SYS_rt_sigaction,
            timer_create = const libc::SYS_timer_create,
            timer_delete = const libc::SYS_timer_delete,
            timer_settime = const libc::SYS_timer_settime,
        );
    };
}

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::io;
use std::path::Path;

#[cfg(target_arch = "aarch64")]
use aarch64::redirect;
#[cfg(target_arch = "x86_64")]
use x86_64::redirect;

use crate::regs::Regs;
use crate::{Pid, memory, own_process, procfs, ptrace};

/// The C libraries and Go keep these two signals for themselves. So programs can neither block them nor wait for them,
/// and the libraries' handlers pass over one that they did not send.
pub const CANCEL_SIGNAL: i32 = 32;
pub const RESERVED_SIGNAL: i32 = 33;
/// What tells our timers from the program's.
pub const TIMER_VALUE: u64 = 0x7773_6c77;

const NO_ERRAND: i64 = -1;
const IGNORE_SIGNAL: i64 = -2;
const EXEC_AGAIN: i64 = -3;
const SLEEP: i64 = -4;
/// For `Errand::Sleep`.
pub const SLEEP_NS: u64 = 200_000_000;
/// The stub ends with an `itimerspec` and a signal.
const SETTING_BYTES: usize = 40;

unsafe extern "C" {
    safe static whyslow_stub_start: [u8; 0];
    safe static whyslow_stub_end: [u8; 0];
}

/// What a thread does on its detour.
#[derive(Clone, Copy, Debug)]
pub enum Errand {
    /// Makes a timer, after deleting that of a thread that has exited.
    MakeTimer { delete: Option<i32> },
    /// At an exec: makes a timer, after setting its signal to be ignored. The program's later timers get the same.
    MakeFirstTimer { signal: i32 },
    /// At an exec: makes the same exec again.
    ExecAgain,
    /// Sleeps, so that another tracer can take over before the thread has run.
    Sleep,
}

pub struct Stub {
    /// All but the signal.
    words: Vec<u64>,
    /// From the start of the vDSO.
    offset: u64,
}

impl Stub {
    /// Its timers fire at the first scheduler tick after each `period_ns` of CPU time. `None` if there is no vDSO.
    pub fn new(period_ns: u64) -> Option<Self> {
        let (start, end) = (whyslow_stub_start.as_ptr(), whyslow_stub_end.as_ptr());
        // SAFETY: the two labels enclose constant bytes in one section.
        let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr() - SETTING_BYTES) };
        let period = [period_ns / 1_000_000_000, period_ns % 1_000_000_000];
        let words: Vec<_> = code
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .chain(period)
            .chain(period)
            .collect();
        // Every process has the same vDSO. It ends with padding, and before that a section table that is never loaded.
        let mappings = procfs::mappings(own_process::pid()).ok()?;
        let vdso = mappings.iter().find(|mapping| mapping.path == Path::new("[vdso]"))?;
        Some(Self { offset: vdso.end - vdso.start - 8 * (words.len() as u64 + 1), words })
    }

    /// The signal of the timers of a thread's process, or 0.
    pub fn signal(&self, tid: Pid) -> i32 {
        let end = self.address(tid).map(|start| start + 8 * self.words.len() as u64);
        end.and_then(|end| memory::read_array(tid, end).ok()).map_or(0, i32::from_ne_bytes)
    }

    fn address(&self, tid: Pid) -> Option<u64> {
        let vdso = procfs::auxiliary_value(tid, libc::AT_SYSINFO_EHDR)?;
        (memory::read_array(tid, vdso).ok()? == *b"\x7fELF").then_some(vdso + self.offset)
    }

    /// Whether the thread is on a detour.
    pub fn holds(&self, tid: Pid, regs: &Regs) -> bool {
        self.address(tid).is_some_and(|start| regs.pc().wrapping_sub(start) < 8 * self.words.len() as u64)
    }

    /// `tid` is in the stop at its birth or at an exec, and sets out when it is resumed.
    pub fn send(&self, tid: Pid, errand: Errand) -> io::Result<()> {
        let mut regs = ptrace::registers(tid)?;
        let address = self.address(tid).filter(|_| regs.is_native()).ok_or(io::ErrorKind::Unsupported)?;
        let mut present = vec![0; 8 * self.words.len()];
        memory::read(tid, address, &mut present)?;
        for ((word, present), address) in
            self.words.iter().zip(present.as_chunks().0).zip((address..).step_by(8))
        {
            if *word != u64::from_ne_bytes(*present) {
                ptrace::write_word(tid, address, *word)?;
            }
        }
        let (code, exec_arguments) = match errand {
            Errand::MakeTimer { delete } => (delete.map_or(NO_ERRAND, i64::from), None),
            Errand::MakeFirstTimer { signal } => {
                ptrace::write_word(tid, address + present.len() as u64, signal as u64)?;
                (IGNORE_SIGNAL, None)
            }
            Errand::Sleep => (SLEEP, None),
            Errand::ExecAgain => {
                let (count, arguments) =
                    (u64::from_ne_bytes(memory::read_array(tid, regs.sp())?), regs.sp() + 8);
                let path = procfs::auxiliary_value(tid, libc::AT_EXECFN).ok_or(io::ErrorKind::Unsupported)?;
                (EXEC_AGAIN, Some([path, arguments, arguments + 8 * (count + 1)]))
            }
        };
        redirect(&mut regs, address, code, exec_arguments);
        ptrace::set_registers(tid, &regs)
    }
}

/// The id of each of our timers in a process, and the thread that it signals. `None` if this kernel does not list them.
pub fn timers(pid: Pid) -> Option<Vec<(i32, Pid)>> {
    Some(parse_timers(&std::fs::read_to_string(format!("/proc/{pid}/timers")).ok()?))
}

/// The id and the thread of each of our timers, from the text of /proc/PID/timers.
pub fn parse_timers(text: &str) -> Vec<(i32, Pid)> {
    let ours = format!("/{TIMER_VALUE:016x}");
    let parse = |entry: &str| {
        let mut lines = entry.lines();
        let id = lines.next()?.trim().parse().ok()?;
        lines.next().filter(|line| line.ends_with(&ours))?;
        Some((id, lines.next()?.strip_prefix("notify: signal/tid.")?.parse().ok()?))
    };
    text.split("\nID:").filter_map(|entry| parse(entry.trim_start_matches("ID:"))).collect()
}

#[test]
fn only_our_timers_are_listed() {
    let entry = |id: i32, value: u64| {
        format!("ID: {id}\nsignal: 33/{value:016x}\nnotify: signal/tid.7{id}\nClockID: -2\n")
    };
    assert_eq!(
        parse_timers(&[entry(3, TIMER_VALUE), entry(2, 0), entry(0, TIMER_VALUE)].concat()),
        [(3, 73), (0, 70)]
    );
}
