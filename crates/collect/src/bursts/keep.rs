//! Turns a burst's summary into facts of the profile, keeping the hottest of each list.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::{Description, Flow, trace};
use whyslow_lookahead::End;
use whyslow_lookahead::summary::{self, Pattern, Summary};
use whyslow_profile::*;
use whyslow_sys::Pid;

use super::data::DataFinder;
use super::runner::{Details, Taken};
use crate::stacks::{AddressSpace, DataNames, Recorder, STACK, UNKNOWN_DATA};

const MAX_BLOCKS: usize = 8000;
const MAX_BRANCHES: usize = 600;
const MAX_TARGETS: usize = 8;
const MAX_ACCESSES: usize = 400;
/// Traced code is remembered in pieces of this size.
const GRAIN_BYTES: u64 = 16;

#[derive(Default)]
pub(super) struct Keeper {
    operations: FxHashMap<Description, OperationId>,
    blocks: FxHashMap<Block, BlockId>,
    traced: FxHashSet<(ModuleId, u64)>,
    data_names: DataNames,
    data: DataFinder,
    /// The threads that have a trace with details, and whether that kept writing to one place outside its stack.
    writes_one_place: FxHashMap<(Pid, Pid), bool>,
}

fn hottest<'a, T>(
    all: impl IntoIterator<Item = &'a T>,
    count: usize,
    heat: impl Fn(&T) -> u64,
) -> Vec<&'a T> {
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_by_key(|entry| Reverse(heat(entry)));
    all.truncate(count);
    all
}

impl Keeper {
    /// Whether only one thread of the process has been traced, which is another, and which kept writing to one place.
    pub fn is_second_to_a_writer(&self, pid: Pid, tid: Pid) -> bool {
        let mut traced = self.writes_one_place.iter().filter(|((process, _), _)| *process == pid);
        traced.next().is_some_and(|((_, thread), writes)| *thread != tid && *writes)
            && traced.next().is_none()
    }

    pub fn has_traced(&self, location: Location) -> bool {
        self.traced.contains(&(location.module, location.address / GRAIN_BYTES))
    }

    /// Unless `has_addresses`, only the pause and the rate are kept.
    pub fn keep(
        &mut self,
        pid: Pid,
        tid: Pid,
        mut taken: Taken,
        has_addresses: bool,
        recorder: &mut Recorder,
    ) {
        let origin_ns = recorder.origin_ns;
        let range = |range: &Range<u64>| TimeRange {
            start_ns: range.start.saturating_sub(origin_ns),
            end_ns: range.end.saturating_sub(origin_ns),
        };
        let gauge = |reading: &whyslow_lookahead::GaugeReading| GaugeReading {
            gauge: reading.gauge,
            per_instruction: reading.per_instruction as f32,
            per_ns: reading.per_ns as f32,
        };
        let mut burst = Burst {
            thread: recorder.tasks.thread_id(pid, tid, &mut recorder.interner),
            paused: range(&taken.burst.paused),
            disturbed: taken.burst.disturbed.iter().map(range).collect(),
            competed: taken.competed.as_ref().map(range),
            overhead_ns: taken.overhead_ns,
            end: taken.burst.end.reason(),
            instructions: taken.burst.instructions,
            rate: taken.burst.rate.map(|rate| rate.per_ns),
            includes_kernel: taken.burst.rate.is_some_and(|rate| rate.includes_kernel),
            gauges: taken.burst.gauges.iter().map(gauge).collect(),
            is_only_timed: taken.details.is_none(),
            confirmations: taken.burst.confirmations,
            system_calls: taken.burst.system_calls + u32::from(matches!(taken.burst.end, End::SystemCall(_))),
            clock_hz: taken.clock_hz,
            ..Burst::default()
        };
        match taken.details.take() {
            Some(Details { summary, modelled, denormals, work: (mut work, starts) }) if has_addresses => {
                let mappings = AddressSpace::of_data(&taken.burst.mappings);
                let mut writer =
                    Writer { keeper: self, recorder, pid, taken: &taken, summary: &summary, mappings };
                let examples = writer.fill(&mut burst);
                work.units
                    .iter_mut()
                    .for_each(|unit| unit.location = writer.location(starts.of(unit.location)));
                burst.work = Some(work);
                burst.modelled = modelled.map(|(mut modelled, addresses)| {
                    modelled.relocate(|location| writer.location(addresses.of(location)));
                    modelled.denormals = denormals.iter().map(|address| writer.location(*address)).collect();
                    modelled
                });
                *self.writes_one_place.entry((pid, tid)).or_default() |=
                    burst.frequent_ranges().any(|(access, range)| {
                        access.kind() != AccessKind::Load
                            && range.end - range.start <= LINE_BYTES
                            && range.name != STACK
                    });
                self.data.look_into(&burst, &examples, (pid, tid), recorder);
            }
            Some(Details { modelled: Some((Modelled { machine: machine @ Some(_), .. }, _)), .. }) => {
                burst.modelled = Some(Modelled { machine, ..Modelled::default() });
            }
            _ => {}
        }
        recorder.store.pending().facts.bursts.push(burst);
    }
}

struct Writer<'a, 's> {
    keeper: &'a mut Keeper,
    recorder: &'a mut Recorder,
    pid: Pid,
    taken: &'a Taken,
    summary: &'s Summary,
    /// As they were at the burst. The recorder follows only those of code.
    mappings: AddressSpace,
}

impl<'s> Writer<'_, 's> {
    /// Returns some addresses of each access that it has kept.
    fn fill(&mut self, burst: &mut Burst) -> FxHashMap<LocationId, &'s [u64]> {
        let Summary { blocks, branches, paths, accesses, .. } = self.summary;
        (burst.instructions, burst.detailed_instructions) =
            (self.summary.instructions, self.summary.detailed_instructions);
        let blocks = hottest(blocks, MAX_BLOCKS, |block| block.executions * block.instructions.len() as u64);
        burst.blocks = blocks.into_iter().map(|block| self.block(block)).collect();
        let varies = |branch: &&summary::Branch| {
            matches!(branch.flow, Flow::Branch(_) | Flow::IndirectJump | Flow::IndirectCall)
        };
        let branches =
            hottest(branches.iter().filter(varies), MAX_BRANCHES, |branch| branch.taken + branch.not_taken);
        burst.branches = branches.into_iter().filter_map(|branch| self.branch(branch)).collect();
        burst.paths = paths.iter().map(|path| self.path(path)).collect();
        let accesses = accesses.iter().filter(|access| access.pattern != Pattern::Unknown);
        let accesses = hottest(accesses, MAX_ACCESSES, |access| access.count);
        burst.accesses = accesses.iter().filter_map(|access| self.access(access)).collect();
        accesses.iter().map(|access| (self.location(access.instruction), &access.examples[..])).collect()
    }

    fn location(&mut self, address: u64) -> LocationId {
        self.recorder.locate_address(self.pid, address, self.taken.burst.paused.end)
    }

    fn operation(&mut self, description: &Description) -> OperationId {
        let next = self.keeper.operations.len() as OperationId;
        *self.keeper.operations.entry(*description).or_insert_with(|| {
            self.recorder.store.pending().facts.operations.push(Operation {
                opcode: description.mnemonic.into(),
                kind: description.kind.into(),
                vector_bits: description.vector_bits.into(),
                flops: description.flops.into(),
            });
            next
        })
    }

    fn operation_at(&mut self, address: u64) -> Option<OperationId> {
        Some(self.operation(self.summary.description_at(address)?))
    }

    fn block(&mut self, traced: &summary::BasicBlock) -> BlockCount {
        let block = Block {
            location: self.location(traced.address),
            lengths: traced.instructions.iter().map(|instruction| instruction.length).collect(),
            operations: traced
                .instructions
                .iter()
                .map(|instruction| self.operation(&instruction.description))
                .collect(),
        };
        let next = self.keeper.blocks.len() as BlockId;
        let block = *self.keeper.blocks.entry(block).or_insert_with_key(|block| {
            let Location { module, address } = self.recorder.interner.location(block.location);
            let end = address + block.lengths.iter().map(|length| u64::from(*length)).sum::<u64>();
            self.keeper
                .traced
                .extend((address / GRAIN_BYTES..=end / GRAIN_BYTES).map(|grain| (module, grain)));
            self.recorder.store.pending().facts.blocks.push(block.clone());
            next
        });
        BlockCount {
            block,
            executions: traced.executions,
            bytes_loaded: traced.instructions.iter().map(|instruction| instruction.bytes_loaded).sum(),
            bytes_stored: traced.instructions.iter().map(|instruction| instruction.bytes_stored).sum(),
        }
    }

    fn branch(&mut self, branch: &summary::Branch) -> Option<BranchCount> {
        let targets =
            branch.targets.iter().take(if let Flow::Branch(_) = branch.flow { 0 } else { MAX_TARGETS });
        Some(BranchCount {
            location: self.location(branch.address),
            operation: self.operation_at(branch.address)?,
            taken: branch.taken,
            not_taken: branch.not_taken,
            targets: targets
                .map(|&(address, count)| TargetCount { location: self.location(address), count })
                .collect(),
            trips: branch.trips.map(|found| Trips {
                visits: found.visits,
                iterations: found.iterations,
                longest_partial: found.longest_partial,
            }),
        })
    }

    fn path(&mut self, path: &summary::Path) -> PathCount {
        let locations = path.blocks.iter().map(|address| self.location(*address)).collect();
        PathCount { locations, instructions: path.instructions, executions: path.executions }
    }

    fn access(&mut self, access: &summary::Access) -> Option<AccessCount> {
        let range = |(range, share): &(Range<u64>, f64)| {
            let space = &self.recorder.tasks.process(self.pid, &mut self.recorder.interner).space;
            let name = self
                .keeper
                .data_names
                .name(range, space, &self.mappings, Some(self.taken.sp))
                .unwrap_or(UNKNOWN_DATA.into())
                .into();
            DataRange {
                start: range.start,
                end: range.end,
                count: (share * access.count as f64).round() as u64,
                name,
            }
        };
        let ranges = access.ranges.iter().map(range).collect();
        let kind = match access.kind {
            trace::AccessKind::Load => AccessKind::Load,
            trace::AccessKind::Store => AccessKind::Store,
            trace::AccessKind::Modify => AccessKind::Modify,
        };
        Some(AccessCount {
            location: self.location(access.instruction),
            operation: self.operation_at(access.instruction)?,
            kind: kind.into(),
            size: access.size.into(),
            count: access.count,
            stride: if let Pattern::Stride(bytes) = access.pattern { Some(bytes) } else { None },
            lines: access.lines,
            used_bytes: (access.line_use * (access.lines * summary::LINE_BYTES) as f64).round() as u64,
            misaligned: access.misaligned,
            line_splits: access.line_splits,
            ranges,
        })
    }
}
