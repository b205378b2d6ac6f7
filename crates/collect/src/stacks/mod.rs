//! Turns registers and memory into the profile's stacks and samples, whichever way they were obtained.

mod binaries;
mod data_names;
mod interner;
mod jit_files;
mod live_memory;
mod moved_code;
mod space;
mod tasks;

pub(crate) use binaries::{Binaries, VDSO, add_binary, find_file, module_at, own_vdso};
pub(crate) use data_names::{DataNames, STACK, UNKNOWN_DATA};
pub(crate) use interner::Interner;
use jit_files::JitFiles;
pub(crate) use live_memory::LiveMemory;
pub(crate) use space::{AddressSpace, Backing};
use tasks::Process;
pub(crate) use tasks::Tasks;
use whyslow_profile::{
    Awaited, EMPTY_STACK, HEAP_TRACKING_NAME, Location, LocationId, Sample, SampleMode, StackId, Wait,
};
use whyslow_symbols::unwind::{self, Ending, Memory, Registers, StackFrame};
use whyslow_sys::Pid;
use whyslow_sys::wait::Usage;

use crate::Options;
use crate::heap::Heap;
use crate::naming::NamingThread;
use crate::runtimes::{self, Runtimes};
use crate::store::Store;

/// A user stack, innermost first.
pub(crate) struct Walk {
    pub frames: Vec<StackFrame>,
    pub ending: Ending,
}

impl Walk {
    pub fn is_cut(&self) -> bool {
        self.ending != Ending::Complete
    }
}

pub(crate) struct Recorder {
    pub tasks: Tasks,
    pub interner: Interner,
    pub store: Store,
    pub heap: Option<Heap>,
    pub runtimes: Runtimes,
    /// The processes are this machine's, and of this time.
    is_live: bool,
    jit: JitFiles,
    /// The accesses whose types have been asked for.
    typed: rustc_hash::FxHashSet<LocationId>,
    /// When recording begins, on the monotonic clock.
    pub origin_ns: u64,
    pub sample_count: u64,
    /// The weight of all samples so far.
    pub sampled: Usage,
    /// Where the latest user samples fell, for lookahead to take.
    pub sampled_code: Vec<Location>,
}

impl Recorder {
    pub fn new(store: Store, naming: NamingThread, options: &Options) -> Self {
        Self::with_debug_folders(store, naming, options.debug_folders.clone())
    }

    pub fn with_debug_folders(store: Store, naming: NamingThread, folders: Vec<std::path::PathBuf>) -> Self {
        let mut interner = Interner::new(store.clone(), naming);
        let binaries = Binaries::new(folders, &mut interner);
        Self::with_binaries(store, interner, Some(binaries))
    }

    /// For processes that ran elsewhere or earlier. It looks up nothing about them on this machine.
    pub fn for_import(store: Store, naming: NamingThread) -> Self {
        Self { origin_ns: 0, ..Self::with_binaries(store.clone(), Interner::new(store, naming), None) }
    }

    fn with_binaries(store: Store, interner: Interner, binaries: Option<Binaries>) -> Self {
        Self {
            runtimes: Runtimes::default(),
            is_live: binaries.is_some(),
            tasks: Tasks::new(store.clone(), binaries),
            interner,
            store,
            heap: None,
            typed: Default::default(),
            jit: JitFiles::default(),
            origin_ns: u64::MAX,
            sample_count: 0,
            sampled: Usage::default(),
            sampled_code: Vec::new(),
        }
    }

    pub fn walk(&mut self, pid: Pid, registers: Registers, memory: &mut impl Memory) -> Walk {
        let (mut frames, Process { serial, space, .. }) =
            (Vec::new(), &*self.tasks.process(pid, &mut self.interner));
        let mut ending =
            unwind::unwind(registers, &self.runtimes.code(pid, *serial, space), memory, &mut frames);
        if self.is_live {
            self.runtimes.find(pid, *serial, space, &frames, &self.store);
        }
        // What tracking the heap costs is not its callers' to answer for.
        if let Some(heap) = &self.heap {
            let is_own = |frame: &StackFrame| heap.is_own_code(frame.address, space.backing(frame.address));
            if is_own(&frames[0]) {
                (frames, ending) = (vec![frames[0]], Ending::Complete);
            } else {
                frames.retain(|frame| !is_own(frame));
            }
        }
        Walk { frames, ending }
    }

    /// Adds the frames of the process's language. `is_still` says that the thread has not run since the walk began.
    pub fn add_script_frames(
        &mut self,
        (pid, tid): (Pid, Pid),
        is_still: bool,
        walk: &mut Walk,
        memory: &mut impl Memory,
    ) {
        let Process { serial, space, .. } = self.tasks.process(pid, &mut self.interner);
        self.runtimes.add_frames(
            (pid, tid, is_still),
            (*serial, space),
            &mut walk.frames,
            memory,
            &mut self.interner,
        );
    }

    pub fn serial(&mut self, pid: Pid) -> u64 {
        self.tasks.process(pid, &mut self.interner).serial
    }

    pub fn add_waits(&mut self, waits: Vec<Wait>) {
        for wait in &waits {
            self.interner.add_time(wait.stack, wait.waited_ns);
            self.interner.has_waited |= wait.awaited() == Awaited::Thread;
        }
        self.store.pending().facts.waits.extend(waits);
    }

    /// The location of each frame, as the process was at `time_ns`.
    pub fn locate(&mut self, pid: Pid, frames: &[StackFrame], time_ns: u64) -> Vec<LocationId> {
        let locate = |frame: &StackFrame| {
            let located =
                runtimes::location_of(frame).filter(|location| self.interner.has_location(*location));
            located.unwrap_or_else(|| self.locate_address(pid, frame.address, time_ns))
        };
        frames.iter().map(locate).collect()
    }

    pub fn locate_address(&mut self, pid: Pid, address: u64, time_ns: u64) -> LocationId {
        self.locate_code(pid, address, time_ns).unwrap_or_else(|| self.interner.in_unknown_code(address))
    }

    /// `None` if the process has no code there.
    pub fn locate_code(&mut self, pid: Pid, address: u64, time_ns: u64) -> Option<LocationId> {
        let process = self.tasks.process(pid, &mut self.interner);
        Some(match process.space.backing(address)? {
            Backing::Binary { module, bias, .. } | Backing::Absent { module, bias } => {
                self.interner.in_binary(*module, address.wrapping_sub(*bias))
            }
            Backing::Generated => self.jit.locate(process, address, time_ns, &mut self.interner),
            Backing::Data { .. } => return None,
        })
    }

    /// The stack of a walk, under `inner` frames of the kernel's.
    pub fn stack(&mut self, pid: Pid, walk: &Walk, inner: &[LocationId], time_ns: u64) -> StackId {
        let is_tracking = |heap: &Heap| {
            let space = &self.tasks.process(pid, &mut self.interner).space;
            matches!(walk.frames[..], [only] if heap.is_own_code(only.address, space.backing(only.address)))
        };
        if self.heap.as_ref().is_some_and(is_tracking) {
            let location = self.interner.unsampled(HEAP_TRACKING_NAME);
            return self.interner.push(EMPTY_STACK, &[location]);
        }
        let user = self.locate(pid, &walk.frames, time_ns);
        let stack = self.interner.push(EMPTY_STACK, &user);
        self.interner.push(stack, inner)
    }

    /// Asks for the type and the field that an instruction accesses. It was seen to touch `address`.
    pub fn name_data(&mut self, pid: Pid, location: LocationId, address: Option<u64>) {
        if self.typed.insert(location) {
            let own_module = self.interner.location(location).module;
            let space = &self.tasks.process(pid, &mut self.interner).space;
            let in_own_binary = address.and_then(|address| {
                let (module, _, bias) = space.binary_with_data_at(address)?;
                (module == own_module).then(|| address.wrapping_sub(bias))
            });
            self.interner.name_data(location, in_own_binary);
        }
    }

    /// `sample.time_ns` is on the monotonic clock.
    pub fn add(&mut self, sample: Sample) {
        self.sample_count += u64::from(!sample.inferred);
        match sample.mode {
            SampleMode::User => self.sampled.user_ns += sample.weight_ns,
            SampleMode::Kernel => self.sampled.system_ns += sample.weight_ns,
        }
        self.interner.add_time(sample.stack, sample.weight_ns);
        let leaf = self.interner.count_hit(sample.stack);
        self.sampled_code.extend(leaf.filter(|_| sample.mode == SampleMode::User && !sample.inferred));
        self.store
            .pending()
            .samples
            .push(Sample { time_ns: sample.time_ns.saturating_sub(self.origin_ns), ..sample });
    }

    /// Adds time that the kernel accounted to a thread, and that no sample saw.
    pub fn add_inferred(
        &mut self,
        thread: whyslow_profile::ThreadId,
        mode: SampleMode,
        weight_ns: u64,
        time_ns: u64,
    ) {
        let location = match mode {
            SampleMode::User => self.interner.unsampled(whyslow_profile::UNSAMPLED_NAME),
            SampleMode::Kernel => self.interner.kernel_entry(whyslow_profile::KERNEL_NAME),
        };
        let stack = self.interner.push(EMPTY_STACK, &[location]);
        self.add(Sample {
            time_ns,
            weight_ns,
            thread,
            stack,
            cpu: 0,
            mode,
            truncated: false,
            inferred: true,
        });
    }

    /// Returns the thread that may still be finding names.
    pub fn finish(mut self) -> NamingThread {
        self.heap
            .take()
            .into_iter()
            .for_each(|heap| heap.finish(&self.store, &mut self.tasks, &mut self.interner));
        self.jit.finish(&mut self.interner);
        self.interner.finish()
    }
}
