//! The CPU time of a tree of processes by the kernel's own books, against which the samples are checked.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_sys::wait::Usage;
use whyslow_sys::{Pid, procfs};

struct Reading {
    /// With that of the children that the process has waited for.
    usage: Usage,
    parent: Pid,
    /// A parent inside the tree inherits a dead child's time; any other takes it out of our sight.
    has_heir: bool,
}

#[derive(Default)]
pub(crate) struct Accounting {
    living: FxHashMap<Pid, Reading>,
    departed: Usage,
    baseline: Usage,
}

impl Accounting {
    /// Reads `processes`, and those read before, afresh.
    pub fn update(&mut self, processes: impl Iterator<Item = Pid>) {
        let before = std::mem::take(&mut self.living);
        for pid in processes.chain(before.keys().copied()) {
            if !self.living.contains_key(&pid)
                && let Ok(stat) = procfs::stat(pid)
            {
                let usage = stat.own.plus(stat.children);
                self.living.insert(pid, Reading { usage, parent: stat.parent, has_heir: false });
            }
        }
        let inside: FxHashSet<Pid> = self.living.keys().copied().collect();
        self.living.values_mut().for_each(|reading| reading.has_heir = inside.contains(&reading.parent));
        let left = before.iter().filter(|(pid, reading)| !inside.contains(pid) && !reading.has_heir);
        self.departed = left.map(|(_, reading)| reading.usage).fold(self.departed, Usage::plus);
    }

    /// For a child of our own, whose final time is known exactly.
    pub fn reaped(&mut self, pid: Pid, usage: Usage) {
        self.living.remove(&pid);
        self.departed = self.departed.plus(usage);
    }

    /// Counts from the last update on.
    pub fn start(&mut self) {
        self.baseline = self.baseline.plus(self.total());
    }

    pub fn total(&self) -> Usage {
        self.living
            .values()
            .map(|reading| reading.usage)
            .fold(self.departed, Usage::plus)
            .since(self.baseline)
    }
}
