//! The processes and threads seen so far. In a live run, one that was not announced is looked up in /proc.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use whyslow_profile::{ModuleId, Thread, ThreadId, UNSAMPLED_NAME};
use whyslow_sys::foreign_file::Located;
use whyslow_sys::procfs::{self, Mapping, Stat};
use whyslow_sys::{Pid, clock};

use super::Interner;
use super::binaries::Binaries;
use super::space::{AddressSpace, Backing};
use crate::MILLISECOND_NS;
use crate::store::Store;

/// A thread is still sampled, and still watched, for a moment after it announces its exit.
const REMEMBER_EXITED_NS: u64 = 2000 * MILLISECOND_NS;
const MOST_SOURCES: usize = 3;

#[derive(Clone, Default)]
pub(crate) struct Process {
    pub pid: Pid,
    /// Unique to this process and the program that it is running now.
    pub serial: u64,
    pub space: AddressSpace,
    pub jitdump: Option<PathBuf>,
    pub name: String,
    sources: String,
    thread_count: usize,
    layout: [u64; 2],
    maps_read_ns: u64,
}

impl Process {
    pub fn map(&mut self, mapping: &Mapping, backing: Backing) {
        let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        // A runtime maps its jitdump just so that we learn where it is.
        if name.starts_with("jit-") && name.ends_with(".dump") {
            self.jitdump = Some(mapping.path.clone());
        } else {
            self.space.map(mapping.start..mapping.end, backing);
        }
    }
}

struct Task {
    pid: Pid,
    name: String,
    /// Given only once there is something to record for it.
    id: Option<ThreadId>,
    exited: bool,
}

#[derive(Default)]
pub(crate) struct Tasks {
    store: Store,
    /// `None` if the processes are not this machine's, or not of this time.
    binaries: Option<Binaries>,
    processes: FxHashMap<Pid, Process>,
    tasks: FxHashMap<Pid, Task>,
    exits: VecDeque<(u64, Pid)>,
    thread_count: u32,
    serial: u64,
    /// Whether samples have data addresses, so that mappings other than code matter.
    pub keeps_data: bool,
}

impl Tasks {
    pub(super) fn new(store: Store, binaries: Option<Binaries>) -> Self {
        Self { store, binaries, ..Self::default() }
    }

    pub fn knows(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn process(&mut self, pid: Pid, interner: &mut Interner) -> &mut Process {
        if !self.knows(pid) && self.binaries.is_none() {
            // As perf names them.
            let name = if pid == 0 { "swapper".into() } else { format!(":{pid}") };
            self.replace_process(Process { pid, name, ..Process::default() });
        } else if !self.knows(pid) {
            let stat = procfs::stat(pid).ok();
            let (name, layout) =
                stat.map_or_else(|| ("[exited]".into(), [0; 2]), |stat| (stat.name, stat.layout));
            self.replace_process(Process { pid, name, layout, ..Process::default() });
            self.read_maps(pid, pid, interner);
        }
        self.processes.entry(pid).or_default()
    }

    fn replace_process(&mut self, process: Process) {
        self.serial += 1;
        let thread_count = self.processes.get(&process.pid).map_or(0, |old| old.thread_count);
        self.processes.insert(process.pid, Process { serial: self.serial, thread_count, ..process });
    }

    /// Reads the address space again, unless that was done in the last `max_age_ns`. Returns whether it was read.
    pub fn refresh_maps(&mut self, pid: Pid, tid: Pid, max_age_ns: u64, interner: &mut Interner) -> bool {
        // First, since meeting a new process reads its maps.
        let read_ns = self.process(pid, interner).maps_read_ns;
        let is_stale = clock::now_ns() - read_ns > max_age_ns;
        if is_stale {
            self.read_maps(pid, tid, interner);
        }
        is_stale
    }

    fn read_maps(&mut self, pid: Pid, tid: Pid, interner: &mut Interner) {
        let keeps_data = self.keeps_data;
        let mut mappings = procfs::mappings(tid).unwrap_or_default();
        if mappings.is_empty() {
            // The first thread may have exited ahead of the others, and then shows nothing.
            let other = procfs::threads(pid).unwrap_or_default().pop().filter(|other| *other != tid);
            mappings = other.and_then(|other| procfs::mappings(other).ok()).unwrap_or_default();
        }
        for mapping in mappings.iter().filter(|mapping| mapping.executable || keeps_data) {
            self.mapped(pid, tid, mapping, interner);
        }
        self.process(pid, interner).maps_read_ns = clock::now_ns();
    }

    pub fn mapped(&mut self, pid: Pid, tid: Pid, mapping: &Mapping, interner: &mut Interner) {
        let backing = match &mut self.binaries {
            Some(binaries) if mapping.executable => binaries.backing(tid, mapping, interner),
            _ => Backing::of_data(mapping),
        };
        self.process(pid, interner).map(mapping, backing);
    }

    pub fn module_of(
        &mut self,
        file: &Located,
        pid: Pid,
        path: &Path,
        interner: &mut Interner,
    ) -> Option<ModuleId> {
        self.binaries.as_mut()?.module_of(file, pid, path, interner)
    }

    /// In a file, the first thread's name is all that tells a process's.
    pub fn named_process(&mut self, pid: Pid, name: &str, interner: &mut Interner) {
        self.process(pid, interner).name = name.into();
    }

    pub fn forked(&mut self, pid: Pid, tid: Pid, parent_pid: Pid, parent_tid: Pid, interner: &mut Interner) {
        let name = self.task(parent_pid, parent_tid, interner).name.clone();
        if pid != parent_pid {
            let parent = self.process(parent_pid, interner).clone();
            self.replace_process(Process { pid, jitdump: None, ..parent });
        }
        self.replace_task(pid, tid, name);
    }

    /// The process starts another program.
    pub fn executed(&mut self, pid: Pid, name: String) {
        let words = self.binaries.as_ref().and_then(|_| procfs::command_line(pid).ok()).unwrap_or_default();
        let is_source = |word: &&String| {
            crate::naming::is_source(word.as_ref())
                && Path::new(&format!("/proc/{pid}/cwd")).join(word).is_file()
        };
        let sources =
            Vec::from_iter(words.iter().skip(1).filter(is_source).take(MOST_SOURCES).map(String::as_str))
                .join(" ");
        self.replace_process(Process { pid, name: name.clone(), sources, ..Process::default() });
        self.replace_task(pid, pid, name);
    }

    pub fn renamed(&mut self, pid: Pid, tid: Pid, name: String, interner: &mut Interner) {
        let task = self.task(pid, tid, interner);
        if task.name != name {
            task.name = name;
            if let Some(id) = task.id {
                self.describe(id, pid, tid);
            }
        }
    }

    /// Catches up with what no record told us: an exec, a new name.
    pub fn compare(&mut self, pid: Pid, tid: Pid, stat: &Stat, interner: &mut Interner) {
        // The layout reads as zeros during exec and exit.
        if stat.layout.contains(&0) {
            return;
        }
        if self.process(pid, interner).layout != stat.layout {
            self.executed(pid, stat.name.clone());
            self.process(pid, interner).layout = stat.layout;
            self.read_maps(pid, tid, interner);
        }
        self.renamed(pid, tid, stat.name.clone(), interner);
    }

    pub fn exited(&mut self, tid: Pid, time_ns: u64) {
        if let Some(task) = self.tasks.get_mut(&tid) {
            task.exited = true;
            self.exits.push_back((time_ns, tid));
        }
        while let Some((_, tid)) =
            self.exits.pop_front_if(|(exit_ns, _)| exit_ns.saturating_add(REMEMBER_EXITED_NS) < time_ns)
        {
            if self.tasks.get(&tid).is_some_and(|task| task.exited) {
                self.remove_task(tid);
            }
        }
    }

    fn remove_task(&mut self, tid: Pid) {
        if let Some(task) = self.tasks.remove(&tid)
            && let Some(process) = self.processes.get_mut(&task.pid)
        {
            process.thread_count -= 1;
            if process.thread_count == 0 {
                self.processes.remove(&task.pid);
            }
        }
    }

    fn replace_task(&mut self, pid: Pid, tid: Pid, name: String) {
        self.processes.entry(pid).or_default().thread_count += 1;
        self.remove_task(tid);
        self.tasks.insert(tid, Task { pid, name, id: None, exited: false });
    }

    fn task(&mut self, pid: Pid, tid: Pid, interner: &mut Interner) -> &mut Task {
        if self.tasks.get(&tid).is_none_or(|task| task.pid != pid) {
            let process_name = self.process(pid, interner).name.clone();
            let stat = self.binaries.as_ref().and_then(|_| procfs::stat(tid).ok());
            self.replace_task(pid, tid, stat.map_or(process_name, |stat| stat.name));
        }
        self.tasks.get_mut(&tid).expect("inserted above")
    }

    pub fn thread_id(&mut self, pid: Pid, tid: Pid, interner: &mut Interner) -> ThreadId {
        let next = self.thread_count;
        let id = *self.task(pid, tid, interner).id.get_or_insert(next);
        if id == next {
            self.thread_count += 1;
            self.describe(id, pid, tid);
        }
        id
    }

    /// A thread for time whose real thread is unknown.
    pub fn add_unsampled_thread(&mut self) -> ThreadId {
        self.add_made_up(0, UNSAMPLED_NAME, UNSAMPLED_NAME.into())
    }

    /// A thread for the waits of a process's goroutines.
    pub fn add_goroutines(&mut self, pid: Pid, interner: &mut Interner) -> ThreadId {
        let process_name = self.process(pid, interner).name.clone();
        self.add_made_up(pid, "[goroutines]", process_name)
    }

    fn add_made_up(&mut self, pid: Pid, name: &str, process_name: String) -> ThreadId {
        let id = self.thread_count;
        self.thread_count += 1;
        self.store.pending().facts.threads.push(Thread {
            id,
            pid,
            name: name.into(),
            process_name,
            ..Thread::default()
        });
        id
    }

    pub fn is_thread_of(&self, pid: Pid, tid: Pid) -> bool {
        self.tasks.get(&tid).is_some_and(|task| task.pid == pid && !task.exited)
    }

    fn describe(&self, id: ThreadId, pid: Pid, tid: Pid) {
        let (name, Process { name: process_name, sources, .. }) =
            (self.tasks[&tid].name.clone(), &self.processes[&pid]);
        self.store.pending().facts.threads.push(Thread {
            id,
            pid,
            tid,
            name,
            process_name: process_name.clone(),
            sources: sources.clone(),
        });
    }
}
