//! Turns registers and memory into the profile's stacks and samples, whichever way they were obtained.

mod binaries;
mod data_names;
mod interner;
mod jit_files;
mod live_memory;
mod space;
mod tasks;

pub(crate) use binaries::{Binaries, VDSO, add_binary, module_at, own_vdso};
pub(crate) use data_names::{DataNames, UNKNOWN_DATA};
pub(crate) use interner::Interner;
use jit_files::JitFiles;
pub(crate) use live_memory::LiveMemory;
pub(crate) use space::{AddressSpace, Backing};
pub(crate) use tasks::Tasks;
use whyslow_profile::{EMPTY_STACK, Location, LocationId, Sample, SampleMode, StackId};
use whyslow_symbols::unwind::{self, Ending, Memory, Registers, StackFrame};
use whyslow_sys::Pid;
use whyslow_sys::wait::Usage;

use crate::Options;
use crate::naming::NamingThread;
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
    jit: JitFiles,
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
        let mut interner = Interner::new(store.clone(), naming);
        let binaries = Binaries::new(options.debug_folders.clone(), &mut interner);
        Self::with_binaries(store, interner, Some(binaries))
    }

    /// For processes that ran elsewhere or earlier. It looks up nothing about them on this machine.
    pub fn for_import(store: Store, naming: NamingThread) -> Self {
        Self { origin_ns: 0, ..Self::with_binaries(store.clone(), Interner::new(store, naming), None) }
    }

    fn with_binaries(store: Store, interner: Interner, binaries: Option<Binaries>) -> Self {
        Self {
            tasks: Tasks::new(store.clone(), binaries),
            interner,
            store,
            jit: JitFiles::default(),
            origin_ns: u64::MAX,
            sample_count: 0,
            sampled: Usage::default(),
            sampled_code: Vec::new(),
        }
    }

    pub fn walk(&mut self, pid: Pid, registers: Registers, memory: &mut impl Memory) -> Walk {
        let mut frames = Vec::new();
        let ending = unwind::unwind(
            registers,
            &self.tasks.process(pid, &mut self.interner).space,
            memory,
            &mut frames,
        );
        Walk { frames, ending }
    }

    /// The location of each frame, as the process was at `time_ns`.
    pub fn locate(&mut self, pid: Pid, frames: &[StackFrame], time_ns: u64) -> Vec<LocationId> {
        frames.iter().map(|frame| self.locate_address(pid, frame.address, time_ns)).collect()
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
        let user = self.locate(pid, &walk.frames, time_ns);
        let stack = self.interner.push(EMPTY_STACK, &user);
        self.interner.push(stack, inner)
    }

    /// `sample.time_ns` is on the monotonic clock.
    pub fn add(&mut self, sample: Sample) {
        self.sample_count += u64::from(!sample.inferred);
        match sample.mode {
            SampleMode::User => self.sampled.user_ns += sample.weight_ns,
            SampleMode::Kernel => self.sampled.system_ns += sample.weight_ns,
        }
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
        self.jit.finish(&mut self.interner);
        self.interner.finish()
    }
}
