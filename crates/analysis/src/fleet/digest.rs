//! What one profile has to add to many.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, Run, StackId, ThreadId};

use super::{BreakdownSum, Overhead};
use crate::{Error, Selection, stable_names};

/// A function as every build knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub function: Arc<str>,
    pub module: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionTime {
    pub name: Name,
    pub is_kernel: bool,
    pub self_ns: u64,
    /// With what it calls.
    pub total_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StackTime {
    pub process: Arc<str>,
    pub thread: Arc<str>,
    /// Positions in `Digest::functions`, as compiled and innermost first. Never empty.
    pub frames: Vec<u32>,
    pub truncated: bool,
    pub overhead: Option<Overhead>,
    pub cpu_ns: u64,
    pub samples: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Digest {
    pub run: Run,
    pub is_complete: bool,
    /// What it holds that is not added up.
    pub has_calls: bool,
    pub has_regions: bool,
    pub has_monitor: bool,
    pub lost_samples: u64,
    pub wall_ns: u64,
    pub paused_ns: u64,
    /// These two add up to the time of all `stacks`, and to the own time of all `functions`.
    pub user_ns: u64,
    pub kernel_ns: u64,
    /// In user code that has no symbol.
    pub unnamed_ns: u64,
    pub stalls: BreakdownSum,
    pub functions: Vec<FunctionTime>,
    pub stacks: Vec<StackTime>,
}

impl Digest {
    pub fn new(selection: &Selection) -> Result<Self, Error> {
        if let Some(event) = selection.primary_event.filter(|_| !selection.weighs_time()) {
            return Err(Error::NoTime(event.name.clone()));
        }
        let profile = selection.profile;
        let mut digest = Self {
            run: profile.run.clone(),
            is_complete: profile.totals.finished,
            has_calls: profile.probes.is_some(),
            has_regions: !profile.regions.is_empty(),
            has_monitor: !profile.intervals.is_empty(),
            lost_samples: profile.totals.lost_samples,
            wall_ns: profile.totals.wall_ns,
            paused_ns: profile.delays.iter().fold(0, |sum, delay| delay.lost_ns.saturating_add(sum)),
            ..Self::default()
        };
        digest.add_stacks(selection);
        digest.add_function_times();
        digest.stalls = BreakdownSum::new(selection, digest.user_ns);
        Ok(digest)
    }

    pub fn cpu_ns(&self) -> u64 {
        self.user_ns + self.kernel_ns
    }

    pub fn samples(&self) -> u64 {
        self.stacks.iter().map(|stack| stack.samples).sum()
    }

    pub fn leaf(&self, stack: &StackTime) -> &Name {
        &self.functions[stack.frames[0] as usize].name
    }

    fn add_stacks(&mut self, selection: &Selection) {
        let profile = selection.profile;
        let mut known_names = FxHashMap::default();
        // Most functions are there only for the traces.
        let mut is_in_stack = vec![false; profile.functions.len()];
        for frame in profile.stacks.iter().flat_map(|node| &profile.frames[node.location as usize]) {
            is_in_stack[frame.function as usize] = true;
        }
        let (mut positions, mut overheads) = (vec![0; is_in_stack.len()], vec![None; is_in_stack.len()]);
        for (id, function) in profile.functions.iter().enumerate().filter(|(id, _)| is_in_stack[*id]) {
            let module = &profile.modules[function.module as usize];
            overheads[id] = Overhead::of(&function.name, module);
            positions[id] =
                *known_names.entry(name(selection, function)).or_insert_with_key(|name: &Name| {
                    let is_kernel = module.is_kernel();
                    self.functions.push(FunctionTime {
                        name: name.clone(),
                        is_kernel,
                        self_ns: 0,
                        total_ns: 0,
                    });
                    self.functions.len() as u32 - 1
                });
        }
        let mut rows = FxHashMap::default();
        for ((thread, stack, truncated), (cpu_ns, samples)) in sums(selection) {
            let Some(leaf) = selection.compiled(stack).next() else { continue };
            *(if selection.is_kernel(leaf) { &mut self.kernel_ns } else { &mut self.user_ns }) += cpu_ns;
            if selection.function(leaf).unnamed && !selection.is_kernel(leaf) {
                self.unnamed_ns += cpu_ns;
            }
            let frames = Vec::from_iter(selection.compiled(stack).map(|id| positions[id as usize]));
            let overhead =
                selection.locations(stack).flatten().find_map(|frame| overheads[frame.function as usize]);
            let thread = selection.thread(thread);
            let key = (&*thread.process_name, &*thread.name, frames, truncated, overhead);
            let row: &mut (u64, u64) = rows.entry(key).or_default();
            *row = (row.0 + cpu_ns, row.1 + samples);
        }
        let row = |((process, thread, frames, truncated, overhead), (cpu_ns, samples))| StackTime {
            process: Arc::from(process),
            thread: Arc::from(thread),
            frames,
            truncated,
            overhead,
            cpu_ns,
            samples,
        };
        self.stacks = rows.into_iter().map(row).collect();
    }

    fn add_function_times(&mut self) {
        // So that recursion adds once.
        let mut counted_in = vec![usize::MAX; self.functions.len()];
        for (index, stack) in self.stacks.iter().enumerate() {
            self.functions[stack.frames[0] as usize].self_ns += stack.cpu_ns;
            for frame in stack.frames.iter().map(|frame| *frame as usize) {
                if std::mem::replace(&mut counted_in[frame], index) != index {
                    self.functions[frame].total_ns += stack.cpu_ns;
                }
            }
        }
    }
}

/// A name made from an address means nothing in another build, so a module's unnamed code is one function.
fn name(selection: &Selection, function: &Function) -> Name {
    let module = stable_names::module(&selection.profile.modules[function.module as usize].name);
    let function = if function.unnamed {
        format!("[unnamed code in {module}]").into()
    } else {
        stable_names::function(&function.name).into()
    };
    Name { function, module: module.into() }
}

/// The time and the samples of each stack of each thread.
fn sums(selection: &Selection) -> FxHashMap<(ThreadId, StackId, bool), (u64, u64)> {
    let mut sums = FxHashMap::<_, (u64, u64)>::default();
    for (sample, count) in selection.counted_samples().filter(|(sample, _)| !selection.is_idle(sample)) {
        let (cpu_ns, samples) = sums.entry((sample.thread, sample.stack, sample.truncated)).or_default();
        *cpu_ns += sample.weight_ns;
        *samples += if sample.inferred { 0 } else { count };
    }
    sums
}
