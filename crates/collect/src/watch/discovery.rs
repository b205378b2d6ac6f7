//! Finds the threads to watch, as they come.

use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_sys::{Pid, cgroup, clock, own_process, procfs};

use crate::MILLISECOND_NS;

/// Searching takes at most one part in this many of a CPU.
const SEARCH_COST_RATIO: u64 = 10;
/// A process can join a cgroup, or more rarely be adopted, without any being created.
const IDLE_CGROUP_SEARCH_NS: u64 = 100 * MILLISECOND_NS;
const IDLE_SEARCH_NS: u64 = 500 * MILLISECOND_NS;

pub(crate) enum Roots {
    /// Our own descendants.
    Launched,
    Processes(Vec<Pid>),
    Cgroup(PathBuf),
}

pub(crate) struct Discovery {
    roots: Roots,
    /// The process of each thread that was handed out.
    known: FxHashMap<Pid, Pid>,
    /// A child of ours that is not part of the program.
    pub ignored: Option<Pid>,
    newest_pid: Option<Pid>,
    searched_ns: u64,
    rest_until_ns: u64,
}

impl Discovery {
    pub fn new(roots: Roots) -> Self {
        Self {
            roots,
            known: FxHashMap::default(),
            ignored: None,
            newest_pid: None,
            searched_ns: 0,
            rest_until_ns: 0,
        }
    }

    pub fn finds_only_newborns(&self) -> bool {
        !matches!(self.roots, Roots::Cgroup(_))
    }

    /// The processes that have a thread being watched.
    pub fn processes(&self) -> FxHashSet<Pid> {
        self.known.values().copied().collect()
    }

    /// Whether the processes that we attached to have all exited.
    pub fn roots_are_gone(&self) -> bool {
        match &self.roots {
            Roots::Launched => false,
            Roots::Processes(pids) => !self.known.values().any(|pid| pids.contains(pid)),
            Roots::Cgroup(folder) => !folder.exists(),
        }
    }

    /// For a thread that was met before a search found it.
    pub fn add(&mut self, pid: Pid, tid: Pid) {
        self.known.insert(tid, pid);
    }

    pub fn forget(&mut self, tid: Pid) {
        self.known.remove(&tid);
    }

    /// The process and id of each thread that was not handed out before. `newest_pid` is the machine's.
    pub fn new_threads(&mut self, newest_pid: Option<Pid>) -> Vec<(Pid, Pid)> {
        let now_ns = clock::now_ns();
        if now_ns < self.rest_until_ns {
            return Vec::new();
        }
        // A thread gets its id a moment before it can be found, so search once more after each change.
        let is_settled =
            newest_pid.is_some() && std::mem::replace(&mut self.newest_pid, newest_pid) == newest_pid;
        let idle_ns = if self.finds_only_newborns() { IDLE_SEARCH_NS } else { IDLE_CGROUP_SEARCH_NS };
        if is_settled && now_ns - self.searched_ns < idle_ns {
            return Vec::new();
        }
        let cpu_before_ns = clock::own_cpu_ns();
        let mut found = self.search();
        found.retain(|(pid, tid)| self.ignored != Some(*pid) && self.known.insert(*tid, *pid).is_none());
        self.searched_ns = if is_settled { now_ns } else { 0 };
        self.rest_until_ns = now_ns + (clock::own_cpu_ns() - cpu_before_ns) * SEARCH_COST_RATIO;
        found
    }

    /// Every thread in scope now.
    pub fn search(&self) -> Vec<(Pid, Pid)> {
        let mut roots = match &self.roots {
            Roots::Launched => procfs::children(own_process::pid()),
            Roots::Processes(pids) => pids.clone(),
            Roots::Cgroup(folder) => cgroup::processes(folder).unwrap_or_default(),
        };
        let follows_children = self.finds_only_newborns();
        if follows_children {
            roots.extend(self.known.values());
        }
        procfs::threads_of(roots, follows_children)
    }
}
