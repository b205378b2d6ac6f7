//! /proc/TID/status: a thread's signals and rights.

use std::{fs, io};

use crate::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignored,
    Caught,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub pid: Pid,
    pub parent: Pid,
    pub effective_uid: u32,
    pub effective_gid: u32,
    pub has_capabilities: bool,
    pub may_gain_privileges: bool,
    /// The mode and the number of filters. A thread whose pair equals an ancestor's has just that one's limits.
    pub seccomp: (u32, u32),
    /// How many more real-time signals and timers its user may have.
    pub signal_queue_room: u64,
    pending: u64,
    blocked: u64,
    ignored: u64,
    caught: u64,
}

fn has(set: u64, signal: i32) -> bool {
    set >> (signal - 1) & 1 == 1
}

impl Status {
    pub fn read(tid: Pid) -> io::Result<Self> {
        Ok(Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/status"))?)))
    }

    pub fn parse(text: &str) -> Self {
        let mut status = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let numbers = || value.split(['\t', ' ', '/']).filter_map(|word| word.parse::<u64>().ok());
            let number = |index: usize| numbers().nth(index).unwrap_or(0);
            let set = || u64::from_str_radix(value.trim(), 16).unwrap_or(0);
            match key {
                "Tgid" => status.pid = number(0) as Pid,
                "PPid" => status.parent = number(0) as Pid,
                "Uid" => status.effective_uid = number(1) as u32,
                "Gid" => status.effective_gid = number(1) as u32,
                "CapPrm" => status.has_capabilities = set() != 0,
                "NoNewPrivs" => status.may_gain_privileges = number(0) == 0,
                "Seccomp" => status.seccomp.0 = number(0) as u32,
                "Seccomp_filters" => status.seccomp.1 = number(0) as u32,
                "SigQ" => status.signal_queue_room = number(1).saturating_sub(number(0)),
                "SigPnd" => status.pending = set(),
                "SigBlk" => status.blocked = set(),
                "SigIgn" => status.ignored = set(),
                "SigCgt" => status.caught = set(),
                _ => {}
            }
        }
        status
    }

    /// For this thread, rather than for its process.
    pub fn is_pending(&self, signal: i32) -> bool {
        has(self.pending, signal)
    }

    pub fn blocks(&self, signal: i32) -> bool {
        has(self.blocked, signal)
    }

    pub fn disposition(&self, signal: i32) -> Disposition {
        match (has(self.caught, signal), has(self.ignored, signal)) {
            (true, _) => Disposition::Caught,
            (_, true) => Disposition::Ignored,
            _ => Disposition::Default,
        }
    }

    /// Whether receiving the signal does nothing. The kernel drops such a signal at once, unless the thread is traced.
    pub fn ignores(&self, signal: i32) -> bool {
        match self.disposition(signal) {
            Disposition::Default => {
                matches!(signal, libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH)
            }
            disposition => disposition == Disposition::Ignored,
        }
    }
}

#[test]
fn signals_and_rights_are_read() {
    let status = Status::parse(
        "Name:\ta: b\nTgid:\t70\nPid:\t71\nUid:\t5\t6\t7\t8\nNSpid:\t71\t2\nSigQ:\t3/10\n\
         SigBlk:\t0000000000010000\nSigIgn:\t0000000000001000\nSigCgt:\t0000000100400000\nSeccomp:\t2\nSeccomp_filters:\t3\n",
    );
    assert_eq!((status.pid, status.effective_uid), (70, 6));
    assert_eq!((status.signal_queue_room, status.seccomp), (7, (2, 3)));
    assert!(status.blocks(libc::SIGCHLD) && status.disposition(33) == Disposition::Caught);
    let ignored =
        [libc::SIGPIPE, libc::SIGWINCH, libc::SIGURG, libc::SIGTERM].map(|signal| status.ignores(signal));
    assert_eq!(ignored, [true, true, false, false]);
}
