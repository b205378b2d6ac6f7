//! The processes and threads seen so far. In a live run, one that was not announced is looked up in /proc.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use whyslow_profile::{ModuleId, Thread, ThreadId, UNSAMPLED_NAME};
use whyslow_symbols::Binary;
use whyslow_symbols::unwind::StackFrame;
use whyslow_sys::foreign_file::Located;
use whyslow_sys::procfs::{self, Mapping, Stat};
use whyslow_sys::{Pid, clock};

use super::binaries::Binaries;
use super::space::{AddressSpace, Backing};
use super::{Interner, moved_code};
use crate::MILLISECOND_NS;
use crate::store::Store;

/// A thread is still sampled, and still watched, for a moment after it announces its exit.
const REMEMBER_EXITED_NS: u64 = 2000 * MILLISECOND_NS;
const MOST_SOURCES: usize = 3;
/// Moved code can be in several mappings, of small and of huge pages.
const NEIGHBOURS: usize = 3;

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
    /// A program's own code stays what it is, even if it is moved onto other memory, as for huge pages.
    pub fn map(&mut self, mapping: &Mapping, backing: Backing) {
        self.map_keeping(mapping, backing, |binary, _| binary.is_executable());
    }

    /// `stays` says whether a binary with some bias is still there, once memory with no binary is mapped over its code.
    fn map_keeping(&mut self, mapping: &Mapping, backing: Backing, stays: impl Fn(&Binary, u64) -> bool) {
        let (range, mut kept) = (mapping.start..mapping.end, Vec::new());
        if matches!(backing, Backing::Generated | Backing::Data { .. }) {
            for (old, binary, bias) in self.space.binaries_in(range.clone()) {
                let code =
                    moved_code::code_within(binary, bias, range.clone()).filter(|_| stays(binary, bias));
                kept.extend(code.map(|part| (part, old.clone())));
            }
        }
        let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        // A runtime maps its jitdump just so that we learn where it is.
        if name.starts_with("jit-") && name.ends_with(".dump") {
            self.jitdump = Some(mapping.path.clone());
        } else {
            self.space.map(range, backing);
            kept.into_iter().for_each(|(part, old)| self.space.map(part, old));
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
        for (index, mapping) in
            mappings.iter().enumerate().filter(|(_, mapping)| mapping.executable || keeps_data)
        {
            self.mapped(pid, tid, mapping, None, interner);
            if mapping.executable {
                self.find_moved_code(pid, tid, &mappings, index, interner);
            }
        }
        self.process(pid, interner).maps_read_ns = clock::now_ns();
    }

    /// Code that was moved onto other memory before we looked is known by the mappings of its file beside it.
    fn find_moved_code(
        &mut self,
        pid: Pid,
        tid: Pid,
        mappings: &[Mapping],
        index: usize,
        interner: &mut Interner,
    ) {
        let (Some(binaries), Some(process)) = (&mut self.binaries, self.processes.get_mut(&pid)) else {
            return;
        };
        let range = mappings[index].start..mappings[index].end;
        if !matches!(process.space.backing(range.start), Some(Backing::Generated)) {
            return;
        }
        let is_file = |other: &&Mapping| other.inode != 0 && other.inode != mappings[index].inode;
        let before = mappings[..index].iter().rev().take(NEIGHBOURS).find(is_file);
        for neighbour in before.into_iter().chain(mappings[index..].iter().take(1 + NEIGHBOURS).find(is_file))
        {
            // The offsets of its later mappings can be in two segments.
            let first =
                mappings.iter().find(|other| other.inode == neighbour.inode && other.path == neighbour.path);
            let backing = binaries.backing(tid, first.unwrap_or(neighbour), interner);
            let Some((binary, bias)) = backing.binary() else { continue };
            for part in moved_code::code_within(binary, bias, range.clone()) {
                if moved_code::has_code(tid, binary, bias, part.start) == Some(true) {
                    process.space.map(part, backing.clone());
                }
            }
        }
    }

    /// `time_ns` is when that happened, if it was not just seen in /proc.
    pub fn mapped(
        &mut self,
        pid: Pid,
        tid: Pid,
        mapping: &Mapping,
        time_ns: Option<u64>,
        interner: &mut Interner,
    ) {
        let backing = match (&mut self.binaries, time_ns) {
            (Some(binaries), Some(time_ns)) if mapping.executable => {
                binaries.backing_at(time_ns, tid, mapping, interner, &self.store)
            }
            (Some(binaries), None) if mapping.executable => binaries.backing(tid, mapping, interner),
            _ => Backing::of_data(mapping),
        };
        // Nothing says that a library was unloaded, and a JIT may then get its addresses.
        let stays = |binary: &Binary, bias| {
            binary.is_executable() || moved_code::is_loaded(tid, binary, bias) == Some(true)
        };
        self.process(pid, interner).map_keeping(mapping, backing, stays);
    }

    /// Whether a library that these frames were placed in has made way for another since the mappings were read.
    pub fn has_replaced_code(&self, pid: Pid, tid: Pid, frames: &[StackFrame]) -> bool {
        let Some(process) = self.processes.get(&pid) else { return false };
        let mut checked = Vec::new();
        let is_replaced = |frame: &StackFrame| {
            let (binary, bias) =
                process.space.backing(frame.address)?.binary().filter(|(_, bias)| !checked.contains(bias))?;
            checked.push(bias);
            let is_same = binary.is_executable()
                || moved_code::is_loaded(tid, binary, bias)?
                    && (!binary.build_id().is_empty()
                        || moved_code::has_code(tid, binary, bias, frame.address)?);
            Some(!is_same)
        };
        frames.iter().filter_map(is_replaced).any(|is_replaced| is_replaced)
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
        let inputs = words.windows(2).filter(|pair| pair[0] != "-o").map(|pair| &pair[1]).filter(is_source);
        let mut sources = Vec::from_iter(inputs.take(MOST_SOURCES).map(String::as_str));
        sources.dedup();
        let sources = sources.join(" ");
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
