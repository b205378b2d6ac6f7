//! Follows the probed threads, and collects the figures of each when it ends, so that their memory can be used again.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_probes::{Arena, Lane, LaneId, LaneOwner};
use whyslow_profile::{Thread, ThreadId};
use whyslow_sys::procfs::ThreadFiles;
use whyslow_sys::{Pid, clock};

use super::functions::Functions;
use super::sums::Sums;
use crate::stacks::Interner;
use crate::store::Store;

/// Later threads are added up by their names, or the profile would grow with every request of a forking server.
const MOST_THREADS: usize = 1000;

struct Followed {
    owner: LaneOwner,
    /// The tick at which it was last seen alive, and its CPU time then.
    seen: Option<(i64, i64)>,
}

#[derive(PartialEq, Eq, Hash)]
enum ThreadKey {
    Own { process: u64, tid: Pid },
    Later { name: String, process_name: String },
}

pub(super) struct Lanes {
    store: Store,
    followed: BTreeMap<LaneId, Followed>,
    threads: FxHashMap<ThreadKey, ThreadId>,
    ticks_per_ns: f64,
    sums: Sums,
}

impl Followed {
    /// Returns whether it may still be alive.
    fn look(&mut self) -> bool {
        if self.owner.is_foreign {
            return true;
        }
        let mut files = ThreadFiles::new(self.owner.pid, self.owner.tid, false);
        let tick = clock::ticks() as i64;
        match files.stat() {
            Ok(stat) if !stat.is_dead() => {
                // After an exec the thread lives on under another name, until its new program calls us.
                if stat.name != self.owner.name && self.owner.pid != self.owner.tid {
                    self.owner.name = stat.name;
                }
                self.seen = files.schedstat().ok().map(|times| (tick, times.on_cpu_ns as i64)).or(self.seen);
                true
            }
            Ok(_) => false,
            Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
        }
    }
}

impl Lanes {
    pub fn new(store: Store, ticks_hz: f64) -> Self {
        let ticks_per_ns = ticks_hz / 1e9;
        Self {
            store,
            followed: BTreeMap::new(),
            threads: FxHashMap::default(),
            ticks_per_ns,
            sums: Sums::new(ticks_per_ns),
        }
    }

    pub fn look(&mut self, arena: &Arena, functions: &mut Functions, interner: &mut Interner) {
        self.collect_those(arena, functions, interner, |followed| !followed.look());
    }

    /// For a process that has begun another program.
    pub fn end_process(
        &mut self,
        pid: Pid,
        arena: &Arena,
        functions: &mut Functions,
        interner: &mut Interner,
    ) {
        self.collect_those(arena, functions, interner, |followed| {
            followed.owner.pid == pid && !followed.owner.is_foreign
        });
    }

    fn collect_those(
        &mut self,
        arena: &Arena,
        functions: &mut Functions,
        interner: &mut Interner,
        has_ended: impl Fn(&mut Followed) -> bool,
    ) {
        for id in arena.lanes() {
            let mut followed =
                self.followed.remove(&id).unwrap_or_else(|| Followed { owner: arena.owner(id), seen: None });
            if has_ended(&mut followed) {
                self.collect(arena, id, followed, functions, interner);
                arena.free(id);
            } else {
                self.followed.insert(id, followed);
            }
        }
        interner.send_requests();
    }

    fn collect(
        &mut self,
        arena: &Arena,
        id: LaneId,
        followed: Followed,
        functions: &mut Functions,
        interner: &mut Interner,
    ) {
        let mut lane = arena.read(id);
        followed.seen.inspect(|seen| self.add_last_stretch(&mut lane, *seen));
        let thread = self.thread(followed.owner);
        self.sums.add(thread, lane, arena.costs(), functions, interner);
    }

    /// A thread that is killed, or outlasts the recording, has spent time since its last event.
    fn add_last_stretch(&self, lane: &mut Lane, (tick, cpu_ns): (i64, i64)) {
        let (Some(path), length @ 1..) = (lane.current_path, tick.saturating_sub(lane.last_tick)) else {
            return;
        };
        let used = (cpu_ns.saturating_sub(lane.checked_cpu_ns) as f64 * self.ticks_per_ns) as i64;
        let blocked = tick.saturating_sub(lane.checked_tick).saturating_sub(used).clamp(0, length);
        let path = &mut lane.paths[path];
        for (sum, part) in [
            (&mut path.own, length),
            (&mut lane.clock, length),
            (&mut path.own_blocked, blocked),
            (&mut lane.blocked, blocked),
        ] {
            *sum = sum.saturating_add(part);
        }
    }

    fn thread(&mut self, LaneOwner { pid, tid, process, name, process_name, .. }: LaneOwner) -> ThreadId {
        let (own_key, id) = (ThreadKey::Own { process, tid }, self.threads.len() as ThreadId);
        // A process's first thread often ends last.
        let is_apart = self.threads.len() < MOST_THREADS
            || self.threads.contains_key(&own_key)
            || process == 1 && pid == tid;
        let key = if is_apart {
            own_key
        } else {
            ThreadKey::Later { name: name.clone(), process_name: process_name.clone() }
        };
        *self.threads.entry(key).or_insert_with(|| {
            let name = if is_apart { name } else { format!("{name} and later ones") };
            self.store.pending().facts.threads.push(Thread {
                id,
                pid,
                tid,
                name,
                process_name,
                ..Thread::default()
            });
            id
        })
    }

    /// Threads that still run keep their memory.
    pub fn finish(mut self, arena: &Arena, functions: &mut Functions, interner: &mut Interner) -> Sums {
        self.look(arena, functions, interner);
        for (id, followed) in std::mem::take(&mut self.followed) {
            self.collect(arena, id, followed, functions, interner);
        }
        self.sums
    }
}
