//! The CPU time of a tree of processes by the kernel's own books, against which the samples are checked.

use rustc_hash::FxHashMap;
use whyslow_sys::wait::Usage;
use whyslow_sys::{Pid, procfs};

#[derive(Default)]
pub(crate) struct Accounting {
    /// Each process's time with that of the children that it has waited for, and its parent.
    living: FxHashMap<Pid, (Usage, Pid)>,
    departed: Usage,
    baseline: Usage,
}

fn sum(a: Usage, b: Usage) -> Usage {
    Usage { user_ns: a.user_ns + b.user_ns, system_ns: a.system_ns + b.system_ns }
}

impl Accounting {
    /// Reads `processes`, and those read before, afresh.
    pub fn update(&mut self, processes: impl Iterator<Item = Pid>) {
        let before = std::mem::take(&mut self.living);
        for pid in processes.chain(before.keys().copied()) {
            if !self.living.contains_key(&pid)
                && let Ok(stat) = procfs::stat(pid)
            {
                let usage = Usage {
                    user_ns: stat.user_ns + stat.children_user_ns,
                    system_ns: stat.system_ns + stat.children_system_ns,
                };
                self.living.insert(pid, (usage, stat.parent));
            }
        }
        // A parent inside the tree inherits its dead child's time; any other takes it out of our sight.
        let left = before
            .iter()
            .filter(|(pid, (_, parent))| !self.living.contains_key(pid) && !before.contains_key(parent));
        self.departed = left.map(|(_, (usage, _))| *usage).fold(self.departed, sum);
    }

    /// For a child of our own, whose final time is known exactly.
    pub fn reaped(&mut self, pid: Pid, usage: Usage) {
        self.living.remove(&pid);
        self.departed = sum(self.departed, usage);
    }

    /// Counts from the last update on.
    pub fn start(&mut self) {
        self.baseline = sum(self.baseline, self.total());
    }

    pub fn total(&self) -> Usage {
        let all = self.living.values().map(|(usage, _)| *usage).fold(self.departed, sum);
        Usage {
            user_ns: all.user_ns.saturating_sub(self.baseline.user_ns),
            system_ns: all.system_ns.saturating_sub(self.baseline.system_ns),
        }
    }
}
