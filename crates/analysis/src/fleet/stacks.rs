//! The stacks of many profiles as one profile, for call trees and exports. It has no lines, and no times of day.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{
    EMPTY_STACK, Frame, Function, Location, Module, ModuleKind, Profile, Sample, SampleMode, StackId,
    StackNode, Thread, ThreadId,
};

use super::{Digest, FunctionTime, Name, StackTime};

const MOST_BYTES: usize = 256 << 20;
/// What a frame, a sample, or a name beside its text takes here, and again in a report.
const ENTRY_BYTES: usize = 160;
const NOT_KEPT: &str = "[not kept]";

#[derive(Default)]
pub struct MergedStacks {
    profile: Profile,
    modules: FxHashMap<Arc<str>, u32>,
    /// A function and its one location have the same id.
    functions: FxHashMap<Name, u32>,
    threads: FxHashMap<(Arc<str>, Arc<str>), ThreadId>,
    nodes: FxHashMap<StackNode, StackId>,
    samples: FxHashMap<(ThreadId, StackId, bool), usize>,
    bytes: usize,
}

impl MergedStacks {
    pub fn add(&mut self, digest: &Digest) {
        self.add_within(digest, MOST_BYTES);
    }

    /// Once memory is used up, a new stack keeps the callers that are known, so that their totals stay right.
    pub(super) fn add_within(&mut self, digest: &Digest, most_bytes: usize) {
        self.profile.totals.wall_ns = self.profile.totals.wall_ns.saturating_add(digest.wall_ns);
        let mut ids = vec![None; digest.functions.len()];
        for row in &digest.stacks {
            let may_grow = self.bytes < most_bytes;
            let mut stack = EMPTY_STACK;
            for frame in row.frames.iter().rev().map(|frame| *frame as usize) {
                ids[frame] = ids[frame].or_else(|| self.function(&digest.functions[frame], may_grow));
                match ids[frame]
                    .and_then(|location| self.node(StackNode { caller: stack, location }, may_grow))
                {
                    Some(node) => stack = node,
                    None => {
                        stack = self.not_kept(stack);
                        break;
                    }
                }
            }
            let thread = self.thread(row, may_grow);
            let sample = *self.samples.entry((thread, stack, row.truncated)).or_insert_with(|| {
                let is_kernel = digest.functions[row.frames[0] as usize].is_kernel;
                self.bytes += ENTRY_BYTES;
                self.profile.samples.push(Sample {
                    time_ns: 0,
                    weight_ns: 0,
                    thread,
                    stack,
                    cpu: 0,
                    mode: if is_kernel { SampleMode::Kernel } else { SampleMode::User },
                    truncated: row.truncated,
                    inferred: false,
                });
                self.profile.samples.len() - 1
            });
            self.profile.samples[sample].weight_ns += row.cpu_ns;
        }
    }

    fn function(&mut self, function: &FunctionTime, may_grow: bool) -> Option<u32> {
        let (name, profile) = (&function.name, &mut self.profile);
        let known = self.functions.get(name).copied();
        if known.is_some() || !may_grow {
            return known;
        }
        let module = *self.modules.entry(name.module.clone()).or_insert_with(|| {
            let kind = if function.is_kernel { ModuleKind::Kernel } else { ModuleKind::File };
            let name = name.module.to_string();
            profile.modules.push(Module { path: name.clone(), name, kind: kind.into(), ..Module::default() });
            profile.modules.len() as u32 - 1
        });
        let id = profile.functions.len() as u32;
        profile.functions.push(Function { module, name: name.function.to_string(), unnamed: false });
        profile.locations.push(Location { module, address: 0 });
        profile.frames.push(vec![Frame { function: id, file: None, line: 0 }]);
        self.functions.insert(name.clone(), id);
        self.bytes += 2 * (ENTRY_BYTES + name.function.len());
        Some(id)
    }

    fn node(&mut self, node: StackNode, may_grow: bool) -> Option<StackId> {
        let known = self.nodes.get(&node).copied();
        if known.is_some() || !may_grow {
            return known;
        }
        self.profile.stacks.push(node);
        self.nodes.insert(node, self.profile.stacks.len() as StackId);
        self.bytes += ENTRY_BYTES;
        Some(self.profile.stacks.len() as StackId)
    }

    fn not_kept(&mut self, caller: StackId) -> StackId {
        let name = Name { function: NOT_KEPT.into(), module: NOT_KEPT.into() };
        let location = self.function(&FunctionTime { name, is_kernel: false, self_ns: 0, total_ns: 0 }, true);
        location.and_then(|location| self.node(StackNode { caller, location }, true)).unwrap_or(caller)
    }

    fn thread(&mut self, row: &StackTime, may_grow: bool) -> ThreadId {
        let names = (row.process.clone(), row.thread.clone());
        let key = if may_grow || self.threads.contains_key(&names) {
            names
        } else {
            (NOT_KEPT.into(), NOT_KEPT.into())
        };
        *self.threads.entry(key).or_insert_with_key(|(process, thread)| {
            let id = self.profile.threads.len() as ThreadId;
            // Thread 0 would be the idle task.
            let (tid, name, process_name) = (id as i32 + 1, thread.to_string(), process.to_string());
            self.profile.threads.push(Thread { id, pid: tid, tid, name, process_name, ..Thread::default() });
            self.bytes += ENTRY_BYTES;
            id
        })
    }

    pub fn finish(mut self) -> Profile {
        if self.modules.contains_key(NOT_KEPT) {
            self.profile
                .warnings
                .push(format!("There were too many stacks to keep, so some end in {NOT_KEPT}."));
        }
        self.profile.totals.finished = true;
        self.profile
    }
}
