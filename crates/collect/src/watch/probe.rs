//! One look at a thread, from the best files that this kernel and our permissions offer.

use whyslow_sys::Pid;
use whyslow_sys::procfs::{BlockedCall, RunState, SchedStat, Stat, ThreadFiles};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Running,
    /// `None` if we may not see where.
    Blocked(Option<BlockedCall>),
}

pub(super) struct Probe {
    files: ThreadFiles,
}

impl Probe {
    pub fn new(pid: Pid, tid: Pid, keep_open: bool) -> Self {
        Self { files: ThreadFiles::new(pid, tid, keep_open) }
    }

    /// `None` if the thread has exited, as with each of the others.
    pub fn stat(&mut self) -> Option<Stat> {
        self.files.stat().ok().filter(|stat| !stat.is_dead())
    }

    pub fn state(&mut self) -> Option<State> {
        match self.files.run_state() {
            Ok(RunState::Running) => Some(State::Running),
            Ok(RunState::Blocked(call)) if call.sp != 0 => Some(State::Blocked(Some(call))),
            _ => {
                self.stat().map(|stat| if stat.state == b'R' { State::Running } else { State::Blocked(None) })
            }
        }
    }

    pub fn times(&mut self) -> Option<SchedStat> {
        // A kernel without scheduler statistics shows zeros, or no file.
        self.files.schedstat().ok().filter(|times| times.turns > 0).or_else(|| {
            let on_cpu_ns = self.files.stat().map(|stat| stat.own.total_ns()).ok()?;
            Some(SchedStat { on_cpu_ns, runnable_ns: 0, turns: 0 })
        })
    }
}
