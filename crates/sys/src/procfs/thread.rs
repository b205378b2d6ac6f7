//! The files of one thread that are read many times a second.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::wait::Usage;
use crate::{Pid, clock};

const PF_FORKNOEXEC: u64 = 0x40;

fn malformed(file: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("unexpected text in a /proc {file} file"))
}

/// /proc/PID/stat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    /// `R` for running or runnable, `Z` or `X` for dead, and so on.
    pub state: u8,
    pub parent: Pid,
    /// For a process: it has run no program since it was forked.
    pub is_fork: bool,
    pub minor_faults: u64,
    pub own: Usage,
    /// Of the children that were waited for.
    pub children: Usage,
    /// Where the code ends and the stack starts. It changes at exec.
    pub layout: [u64; 2],
    pub cpu: u32,
    /// Since the machine started.
    pub start_ticks: u64,
}

impl Stat {
    pub fn is_dead(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        // The name may itself hold spaces and parentheses.
        let (name, rest) = text
            .split_once('(')
            .and_then(|(_, rest)| rest.rsplit_once(')'))
            .ok_or_else(|| malformed("stat"))?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        // proc(5) numbers the fields from 1, and `fields` starts at its third.
        let number =
            |position: usize| fields.get(position - 3).and_then(|field| field.parse().ok()).unwrap_or(0u64);
        let ns =
            |position| number(position).checked_mul(clock::proc_tick_ns()).ok_or_else(|| malformed("stat"));
        Ok(Self {
            name: name.to_owned(),
            state: fields.first().and_then(|state| state.bytes().next()).ok_or_else(|| malformed("stat"))?,
            parent: number(4) as Pid,
            is_fork: number(9) & PF_FORKNOEXEC != 0,
            minor_faults: number(10),
            own: Usage { user_ns: ns(14)?, system_ns: ns(15)? },
            children: Usage { user_ns: ns(16)?, system_ns: ns(17)? },
            layout: [number(27), number(28)],
            cpu: number(39) as u32,
            start_ticks: number(22),
        })
    }
}

/// /proc/PID/schedstat. It is exact for a thread that is off the CPU, and up to a scheduler tick old otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedStat {
    pub on_cpu_ns: u64,
    /// Time spent ready to run while waiting for a CPU.
    pub runnable_ns: u64,
    /// How often the thread was put on a CPU.
    pub turns: u64,
}

/// Where a blocked thread went into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedCall {
    /// `None` outside a system call, as in a page fault or a job-control stop.
    pub number: Option<u64>,
    pub args: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

/// /proc/PID/syscall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// On a CPU, or ready for one.
    Running,
    Blocked(BlockedCall),
}

impl RunState {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split_ascii_whitespace();
        let number = match fields.next()? {
            "running" => return Some(Self::Running),
            number => u64::try_from(number.parse::<i64>().ok()?).ok(),
        };
        let values: Vec<u64> = fields
            .map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok())
            .collect::<Option<_>>()?;
        let (args, &[sp, pc]) = values.split_last_chunk()?;
        Some(Self::Blocked(BlockedCall { number, args: args.try_into().unwrap_or_default(), sp, pc }))
    }
}

/// A small /proc file, kept open if descriptors are plentiful.
struct ThreadFile {
    path: String,
    file: Option<File>,
    keep_open: bool,
}

impl ThreadFile {
    fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::open(&self.path)?,
        };
        let length = file.read_at(buffer, 0)?;
        self.file = self.keep_open.then_some(file);
        Ok(&buffer[..length])
    }
}

pub struct ThreadFiles {
    stat: ThreadFile,
    schedstat: ThreadFile,
    syscall: ThreadFile,
}

impl ThreadFiles {
    /// How many descriptors one of these holds if it keeps its files open.
    pub const DESCRIPTORS: u64 = 3;

    pub fn new(pid: Pid, tid: Pid, keep_open: bool) -> Self {
        let file =
            |name: &str| ThreadFile { path: format!("/proc/{pid}/task/{tid}/{name}"), file: None, keep_open };
        Self { stat: file("stat"), schedstat: file("schedstat"), syscall: file("syscall") }
    }

    pub fn stat(&mut self) -> io::Result<Stat> {
        Stat::parse(self.stat.read(&mut [0; 1280])?)
    }

    pub fn schedstat(&mut self) -> io::Result<SchedStat> {
        let mut buffer = [0; 80];
        let text = String::from_utf8_lossy(self.schedstat.read(&mut buffer)?);
        let mut numbers = text.split_ascii_whitespace().map(str::parse);
        let mut next = || numbers.next().and_then(Result::ok).ok_or_else(|| malformed("schedstat"));
        Ok(SchedStat { on_cpu_ns: next()?, runnable_ns: next()?, turns: next()? })
    }

    /// Needs permission to trace the thread, but does not disturb it.
    pub fn run_state(&mut self) -> io::Result<RunState> {
        let mut buffer = [0; 256];
        let text = String::from_utf8_lossy(self.syscall.read(&mut buffer)?);
        RunState::parse(&text).ok_or_else(|| malformed("syscall"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields() {
        let stat = Stat::parse(b"7 (a) R (b) S 1 7 7 0 -1 0 0 0 0 0 3 4 0 0").unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.parent), ("a) R (b", b'S', 1));
        assert_eq!(stat.own.system_ns, 4 * clock::proc_tick_ns());
    }

    #[test]
    fn an_impossible_time_is_refused() {
        assert!(Stat::parse(b"7 (a) S 1 7 7 0 -1 0 0 0 0 0 18446744073709551615").is_err());
    }

    #[test]
    fn the_three_forms_of_the_syscall_file() {
        assert_eq!(RunState::parse("running\n"), Some(RunState::Running));
        let in_fault = BlockedCall { number: None, args: [0; 6], sp: 0x10, pc: 0x20 };
        assert_eq!(RunState::parse("-1 0x10 0x20\n"), Some(RunState::Blocked(in_fault)));
        let in_call = BlockedCall { number: Some(202), args: [1, 2, 3, 4, 5, 6], ..in_fault };
        assert_eq!(
            RunState::parse("202 0x1 0x2 0x3 0x4 0x5 0x6 0x10 0x20"),
            Some(RunState::Blocked(in_call))
        );
        assert_eq!(RunState::parse("202"), None);
    }
}
