//! Notices the programs that run without a runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use whyslow_probes::Runtime;
use whyslow_sys::Pid;

use crate::store::Store;

#[derive(Default)]
pub(crate) struct Strangers {
    greeted: BTreeSet<PathBuf>,
    /// How often each executable was seen running.
    seen: BTreeMap<PathBuf, u32>,
}

fn executable(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

impl Strangers {
    pub fn greeted(&mut self, pid: Pid) {
        self.greeted.extend(executable(pid));
    }

    pub fn look(&mut self, pids: &[Pid]) {
        let running: BTreeSet<_> = pids.iter().filter_map(|pid| executable(*pid)).collect();
        running.into_iter().for_each(|path| *self.seen.entry(path).or_default() += 1);
    }

    /// One that was seen only once may not have got as far as the runtime.
    pub fn warn(&self, store: &Store, without: &str, runtime: &Runtime) {
        let strangers = self
            .seen
            .iter()
            .filter(|(path, count)| **count > 1 && !self.greeted.contains(*path) && path.exists());
        for (path, _) in strangers {
            store.warn(format!(
                "{} ran {without}: it is static, ran as another user or under a seccomp filter, or was started without LD_PRELOAD and {}.",
                path.display(), runtime.variable
            ));
        }
    }
}
