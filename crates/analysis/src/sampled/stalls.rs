//! What sampled misses and mispredicts cost, instruction by instruction.
//!
//! A cost is a count times a latency. Waits overlap, so that is too much wherever the core had other work, and it is
//! cut down to the time that was sampled at the instruction, and to the part of its function's time that the counters
//! call stalled. A recording of misses alone has no time to compare with: its costs only rank places.
//!
//! Samples of loads do not say how many there were. Intel follows one load at a time, chosen at random, so its samples
//! are taken as shares of the stalls that were measured. AMD's IBS picks an operation after so many cycles.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use whyslow_profile::{
    AccessKind, Event, EventRole, EventSample, FunctionId, Limit, LocationId, MemoryAccess, MemoryLevel,
    ModuleId, Skid,
};

use super::accesses::{self, AccessSample};
use super::kept_code::KeptCode;
use super::{Columns, EventFigures};
use crate::events::{Pool, scale_of, tells_time};
use crate::timebase::{Timebase, cpu_time};
use crate::weights::sums;
use crate::{Node, Selection, counted};

/// What a mispredict costs where no model says.
pub(crate) const MISPREDICT_CYCLES: f64 = 17.0;
const CACHE_MISS_NS: f64 = 100.0;
/// How many loads one that Intel's cores follow is taken to stand for at most, where no count of misses tells.
const MOST_UNFOLLOWED: f64 = 32.0;
const FEWEST_SAMPLES: u64 = 16;
/// So many samples of loads give a function's stalls to within a quarter.
const AMPLE_LOADS: f64 = 64.0;
/// A chain of loads from memory runs about this slowly, and may then have no sample of instructions at all.
const LEAST_IPC: f64 = 0.02;
const PAGE_WALK_CYCLES: f64 = 30.0;
const CODE_MISS_CYCLES: f64 = 12.0;
/// The least that a load takes from L1, L2, L3 and memory.
const LEVEL_CYCLES: [f64; 4] = [5.0, 14.0, 40.0, 150.0];
/// A load that holds everything up has time sampled on it, or on the few instructions after it.
const NEAR_BYTES: u64 = 32;
/// Code that runs this many instructions in a cycle is not held up by anything.
const UNSTALLED_IPC: f64 = 3.0;

/// A kind of sample that shows a kind of stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventSource {
    Mispredicts,
    /// Those that came with samples of time.
    BranchRecords,
    Loads,
    CacheMisses,
    PageWalks,
    CodeMisses,
}

impl EventSource {
    /// The others count prefetches or overlapped misses too, so they prove nothing unless the code is slow.
    fn proves_stalls(self) -> bool {
        matches!(self, Self::Mispredicts | Self::BranchRecords | Self::Loads)
    }
}

/// What the costs of one [`SampledStalls`] are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Nanoseconds that the core lost.
    Time,
    /// Nanoseconds of waiting, some or all of which may have overlapped with other work.
    Waiting,
    /// They are only in proportion to each other.
    Proportion,
}

/// The samples at one instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InstructionSamples {
    pub events: f64,
    pub samples: u64,
    /// Of branch records: all the times that it was taken.
    pub taken: f64,
    pub is_precise: bool,
    cycles: [f64; Limit::COUNT],
    /// What each limit costs here, as `Basis` says.
    pub ns: [f64; Limit::COUNT],
}

pub(crate) struct SampledStalls<'a> {
    pub source: EventSource,
    pub basis: Basis,
    pub event: &'a Event,
    pub instructions: BTreeMap<LocationId, InstructionSamples>,
    /// For [`EventSource::Loads`], each sample.
    pub loads: Vec<AccessSample<'a>>,
}

/// A function, or a whole module if its functions cannot be told apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CodeUnit {
    Function(FunctionId),
    Module(ModuleId),
}

impl Selection<'_> {
    pub(crate) fn unit_at(&self, location: LocationId) -> CodeUnit {
        match self.function_at(location) {
            function if self.is_bare_address(function) => CodeUnit::Module(self.function(function).module),
            function => CodeUnit::Function(function),
        }
    }
}

type ByInstruction = BTreeMap<LocationId, InstructionSamples>;

struct Builder<'s, 'a> {
    selection: &'s Selection<'a>,
    timebase: Timebase,
    code: KeptCode<'s, 'a>,
    /// CPU time, by module and address.
    time_at: BTreeMap<(ModuleId, u64), f64>,
    units: FxHashMap<CodeUnit, (f64, EventFigures<'a>)>,
}

/// One for each kind of stall that the selection has samples of, the surer ones first.
pub(crate) fn stalls<'a>(selection: &Selection<'a>, timebase: Timebase) -> Vec<SampledStalls<'a>> {
    let shows_stalls = |pool: &Pool| {
        pool.has_accesses || pool.has_branches || !tells_time(&selection.profile.events[pool.event as usize])
    };
    if !selection.pools().iter().any(shows_stalls) {
        return Vec::new();
    }
    let builder = Builder::new(selection, timebase);
    let branches = builder.mispredicts().or_else(|| builder.branch_records());
    let loads = builder.loads();
    let misses = builder.cache_misses(loads.as_ref());
    let pages = builder.misses(
        |event| builder.counts_page_walks(event),
        EventSource::PageWalks,
        Limit::Tlb,
        PAGE_WALK_CYCLES,
    );
    let is_of_code = |event: &Event| event.role() == EventRole::CodeMisses;
    let code = builder.misses(is_of_code, EventSource::CodeMisses, Limit::CodeMiss, CODE_MISS_CYCLES);
    [branches, misses, loads, pages, code].into_iter().flatten().collect()
}

/// Whether the period of an event that samples loads is in cycles, as that of IBS is unless told otherwise.
fn counts_cycles(event: &Event) -> bool {
    event.role() == EventRole::Cycles || event.name.contains("ibs_op") && !event.name.contains("cnt_ctl=1")
}

/// The cycles that a load spent beyond those of a hit, and on what.
fn waits_of(access: &MemoryAccess) -> Vec<(Limit, f64)> {
    let cycles = f64::from(access.latency_cycles.unwrap_or(0));
    let level = match access.level() {
        _ if access.locked => return vec![(Limit::Locked, cycles)],
        _ if access.blocked_by_store => return vec![(Limit::BlockedForward, cycles)],
        MemoryLevel::L1 => 0,
        MemoryLevel::L2 => 1,
        MemoryLevel::L3 | MemoryLevel::OtherCache => 2,
        MemoryLevel::Memory | MemoryLevel::Device => 3,
        MemoryLevel::FillBuffer | MemoryLevel::PastL1 | MemoryLevel::Unknown => {
            LEVEL_CYCLES.iter().rposition(|least| cycles >= *least).unwrap_or(0)
        }
    };
    // Memory's own latency varies too much to tell a page walk's part of it.
    let is_walked = access.tlb_miss == Some(true) && level < 3;
    let walk = if is_walked {
        (cycles - LEVEL_CYCLES[level + 1].min(2.0 * LEVEL_CYCLES[level])).max(0.0)
    } else {
        0.0
    };
    let limit = [Limit::L1, Limit::L2, Limit::L3, Limit::Dram][level];
    vec![(limit, (cycles - walk - LEVEL_CYCLES[0]).max(0.0)), (Limit::Tlb, walk)]
}

impl<'s, 'a> Builder<'s, 'a> {
    fn new(selection: &'s Selection<'a>, timebase: Timebase) -> Self {
        let (mut time_at, mut units) = (BTreeMap::new(), FxHashMap::<_, (f64, EventFigures)>::default());
        for &((stack, _), weight) in &selection.stacks {
            let Some(leaf) = selection.profile.stack(stack).next() else { continue };
            let (place, ns) =
                (selection.profile.locations[leaf as usize], weight as f64 * timebase.ns_per_weight);
            *time_at.entry((place.module, place.address)).or_default() += ns;
            units.entry(selection.unit_at(leaf)).or_default().0 += ns;
        }
        if let Some(columns) = Columns::new(selection) {
            for (unit, tally) in columns.tally(|pool| Some(selection.unit_at(pool.leaf))) {
                units.entry(unit).or_default().1 = columns.figures(Some(&tally));
            }
        }
        Self { selection, timebase, code: KeptCode::new(selection), time_at, units }
    }

    fn has_time(&self) -> bool {
        self.timebase.cpu_ns > 0.0
    }

    /// A report on one event that is unlike time is about that event alone.
    fn is_wanted(&self, event: &Event) -> bool {
        self.has_time() || self.selection.filter.event.is_none_or(|chosen| chosen == event.id)
    }

    /// The first event that `is_suitable` and has samples of its own, and those.
    fn samples_of(
        &self,
        is_suitable: impl Fn(&Event) -> bool,
    ) -> Option<(&'a Event, impl Iterator<Item = (&'a EventSample, LocationId)>)> {
        let has_samples = |event: &Event| {
            self.selection.pools().iter().any(|pool| pool.event == event.id && pool.skid != Skid::ReadAlong)
        };
        let mut events = self.selection.profile.events.iter();
        let event = events.find(|event| is_suitable(event) && self.is_wanted(event) && has_samples(event))?;
        Some((event, self.selection.event_samples().filter(move |(sample, _)| sample.event == event.id)))
    }

    fn mispredicts(&self) -> Option<SampledStalls<'a>> {
        let (event, samples) = self.samples_of(|event| event.role() == EventRole::BranchMisses)?;
        let mut instructions = ByInstruction::new();
        let mut targets = FxHashMap::default();
        for (sample, leaf) in samples {
            let is_exact = matches!(sample.skid, Skid::None | Skid::Corrected);
            let recorded =
                sample.branches().last().filter(|last| !is_exact && last.mispredicted == Some(true));
            let counts = instructions.entry(recorded.map_or(leaf, |branch| branch.from)).or_default();
            counts.add(
                sample.samples,
                sample.count as f64 * scale_of(event),
                Limit::Mispredict,
                MISPREDICT_CYCLES,
            );
            counts.is_precise |= is_exact || recorded.is_some();
            note_targets(&mut targets, sample);
        }
        self.tell_indirect(&mut instructions, &targets);
        Some(self.finish(EventSource::Mispredicts, Basis::Waiting, event, instructions))
    }

    /// With cycle counts, a sample's records say what part of their time mispredicts took, and the sample says how
    /// much time they stand for.
    fn branch_records(&self) -> Option<SampledStalls<'a>> {
        let event = self.selection.primary_event.filter(|primary_event| primary_event.has_all_branches)?;
        let samples = || self.selection.detailed_samples().filter(|sample| sample.event == event.id);
        let is_timed =
            self.has_time() && samples().flat_map(EventSample::branches).any(|counts| counts.cycles > 0);
        let (mut instructions, mut targets) = (ByInstruction::new(), FxHashMap::default());
        for sample in samples() {
            let retired = || sample.branches().iter().filter(|branch| !branch.wrong_path);
            let cycles: f64 = retired().map(|branch| f64::from(branch.cycles)).sum();
            let missed = retired().filter(|branch| branch.mispredicted == Some(true)).count() as f64;
            let stands_for = sample.count as f64 * self.timebase.ns_per_weight * self.timebase.ghz;
            let weight =
                if is_timed { stands_for / cycles.max(missed * MISPREDICT_CYCLES).max(1.0) } else { 1.0 };
            for branch in retired().filter(|branch| self.selection.has_location(branch.from)) {
                let counts = instructions.entry(branch.from).or_default();
                (counts.taken, counts.is_precise) = (counts.taken + weight, true);
                if branch.mispredicted == Some(true) {
                    counts.add(1, weight, Limit::Mispredict, MISPREDICT_CYCLES);
                }
            }
            note_targets(&mut targets, sample);
        }
        instructions.values().find(|counts| counts.samples > 0)?;
        self.tell_indirect(&mut instructions, &targets);
        let basis = if is_timed { Basis::Waiting } else { Basis::Proportion };
        Some(self.finish(EventSource::BranchRecords, basis, event, instructions))
    }

    fn tell_indirect(
        &self,
        instructions: &mut ByInstruction,
        targets: &FxHashMap<LocationId, Option<LocationId>>,
    ) {
        for (location, counts) in
            instructions.iter_mut().filter(|(_, counts)| counts.is_precise && counts.samples > 0)
        {
            let is_unconditional = || {
                matches!(self.code.opcode(*location).as_deref(), Some("jmp" | "call" | "ret" | "br" | "blr"))
            };
            if targets.get(location) == Some(&None) || is_unconditional() {
                counts.cycles.swap(Limit::Mispredict as usize, Limit::IndirectMispredict as usize);
            }
        }
    }

    fn loads(&self) -> Option<SampledStalls<'a>> {
        let is_timed_load = |seen: &AccessSample| {
            seen.access.latency_cycles.is_some() && seen.access.kind() != AccessKind::Store
        };
        let event_of = |seen: &AccessSample| &self.selection.profile.events[seen.sample.event as usize];
        let accesses = self.selection.event_samples().filter_map(accesses::seen);
        let seen: Vec<_> =
            accesses.filter(|seen| is_timed_load(seen) && self.is_wanted(event_of(seen))).collect();
        let count = |seen: &AccessSample| {
            let ipc = || self.ipc(self.selection.unit_at(seen.location)).unwrap_or(1.0);
            let event = event_of(seen);
            seen.sample.count as f64 * scale_of(event) * if counts_cycles(event) { ipc() } else { 1.0 }
        };
        let mut instructions = ByInstruction::new();
        for seen in &seen {
            let counts = instructions.entry(seen.location).or_default();
            (counts.events, counts.samples, counts.is_precise) =
                (counts.events + count(seen), counts.samples + 1, true);
            for (limit, cycles) in waits_of(seen.access) {
                counts.cycles[limit as usize] += count(seen) * cycles;
            }
        }
        let event = event_of(seen.first()?);
        if !counts_cycles(event) && !event.name.contains("ibs_op") {
            let from_memory = seen.iter().filter(|seen| seen.access.level() == MemoryLevel::Memory);
            let factor = self.unfollowed(&instructions, &Vec::from_iter(from_memory.map(count)));
            instructions
                .values_mut()
                .for_each(|counts| counts.cycles = counts.cycles.map(|cycles| cycles * factor));
        }
        let stalls = self.finish(EventSource::Loads, Basis::Waiting, event, instructions);
        Some(SampledStalls { loads: seen, ..stalls })
    }

    /// How many loads each one that Intel's core followed stands for: enough to make up the measured stalls, as far as
    /// the counted misses allow. `from_memory` has the count of each sample that memory served.
    fn unfollowed(&self, instructions: &ByInstruction, from_memory: &[f64]) -> f64 {
        let selection = self.selection;
        let misses = self.samples_of(|event| self.counts_memory_reads(event)).map(|(event, samples)| {
            Vec::from_iter(samples.map(|(sample, _)| sample.count as f64 * scale_of(event)))
        });
        let total =
            |counts: &[f64]| (counts.len() as u64 >= FEWEST_SAMPLES).then(|| counts.iter().sum::<f64>());
        let counted = misses.and_then(|misses| Some(total(&misses)? / total(from_memory)?));
        let most = counted.filter(|ratio| ratio.is_finite()).unwrap_or(MOST_UNFOLLOWED).max(1.0);
        if !self.has_time() {
            return most;
        }
        let in_memory = counted::counts(selection).and_then(|counts| counts.tree()?.measured(Node::Memory));
        let stalled_ns = in_memory.map(|share| share * cpu_time(selection).0 as f64).unwrap_or_else(|| {
            let units = BTreeSet::from_iter(instructions.keys().map(|location| selection.unit_at(*location)));
            let measured =
                units.into_iter().filter(|unit| self.stalled_share(*unit, EventSource::Loads).is_some());
            measured.map(|unit| self.stalled_ns(unit, EventSource::Loads)).sum()
        });
        let cycles: f64 = instructions.values().flat_map(|counts| counts.cycles).sum();
        (stalled_ns * self.timebase.ghz / cycles.max(1.0)).clamp(1.0, most)
    }

    fn is_made_by(&self, maker: &str) -> bool {
        self.selection.profile.run.cpu_model.contains(maker)
    }

    /// The kernel's `cache-misses` are those of L2 on AMD, and of L1 on Arm.
    fn counts_memory_reads(&self, event: &Event) -> bool {
        event.role() == EventRole::CacheMisses
            && (self.is_made_by("Intel") || !event.name.contains("cache-misses"))
    }

    /// On Arm the kernel's `dTLB-load-misses` are those of the first level, most of which the second serves.
    fn counts_page_walks(&self, event: &Event) -> bool {
        let is_x86 = self.is_made_by("Intel") || self.is_made_by("AMD");
        event.role() == EventRole::TlbMisses && (is_x86 || !event.name.contains("dTLB-load-misses"))
    }

    /// In the code that has too few samples of `loads` to go by, which with IBS is most code.
    fn cache_misses(&self, loads: Option<&SampledStalls>) -> Option<SampledStalls<'a>> {
        if loads.is_some() && !self.has_time() {
            return None;
        }
        let (cycles, unit_at) =
            (CACHE_MISS_NS * self.timebase.ghz, |at: &LocationId| self.selection.unit_at(*at));
        let mut stalls = self.misses(
            |event| self.counts_memory_reads(event),
            EventSource::CacheMisses,
            Limit::Dram,
            cycles,
        )?;
        let seen = loads.iter().flat_map(|loads| &loads.instructions);
        let samples = sums(seen.map(|(location, counts)| (unit_at(location), counts.samples as f64)));
        stalls
            .instructions
            .retain(|location, _| samples.get(&unit_at(location)).is_none_or(|count| *count < AMPLE_LOADS));
        Some(stalls)
    }

    fn misses(
        &self,
        is_suitable: impl Fn(&Event) -> bool,
        source: EventSource,
        limit: Limit,
        cycles: f64,
    ) -> Option<SampledStalls<'a>> {
        let (event, samples) = self.samples_of(is_suitable)?;
        let mut instructions = ByInstruction::new();
        for (sample, leaf) in samples {
            let counts = instructions.entry(leaf).or_default();
            counts.add(sample.samples, sample.count as f64 * scale_of(event), limit, cycles);
            counts.is_precise |= matches!(sample.skid, Skid::None | Skid::Corrected);
        }
        Some(self.finish(source, Basis::Waiting, event, instructions))
    }

    /// Slow code has few samples of instructions, so only its cycles need many.
    fn ipc(&self, unit: CodeUnit) -> Option<f64> {
        let counts = &self.units.get(&unit)?.1.counts;
        let cycles = counts.iter().find(|count| count.event.role() == EventRole::Cycles)?;
        let instructions = counts.iter().find(|count| {
            count.event.role() == EventRole::Instructions
                && count.event.excludes_kernel == cycles.event.excludes_kernel
        })?;
        (cycles.samples >= FEWEST_SAMPLES && cycles.count > 0.0)
            .then(|| (instructions.count / cycles.count).max(LEAST_IPC))
    }

    /// The most of a unit's time that the counters leave for such stalls, if they tell.
    fn stalled_share(&self, unit: CodeUnit, source: EventSource) -> Option<f64> {
        let nodes: &[Node] = match source {
            // Fetching anew after a mispredict counts as the front end's.
            EventSource::Mispredicts | EventSource::BranchRecords => &[Node::BadSpeculation, Node::Frontend],
            EventSource::Loads | EventSource::CacheMisses | EventSource::PageWalks => &[Node::Backend],
            EventSource::CodeMisses => &[Node::Frontend],
        };
        let by_tree =
            self.units.get(&unit)?.1.tree().map(|tree| nodes.iter().map(|node| tree.share(*node)).sum());
        let unstalled_ipc = if source.proves_stalls() { UNSTALLED_IPC } else { 1.0 };
        by_tree.or_else(|| Some(1.0 - self.ipc(unit)? / unstalled_ipc))
    }

    fn stalled_ns(&self, unit: CodeUnit, source: EventSource) -> f64 {
        let share =
            self.stalled_share(unit, source).unwrap_or(if source.proves_stalls() { 1.0 } else { 0.0 });
        self.units.get(&unit).map_or(0.0, |(ns, _)| ns * share.clamp(0.0, 1.0))
    }

    fn finish(
        &self,
        source: EventSource,
        basis: Basis,
        event: &'a Event,
        mut instructions: ByInstruction,
    ) -> SampledStalls<'a> {
        let basis = if basis == Basis::Waiting && self.has_time() { Basis::Time } else { basis };
        let selection = self.selection;
        let near_ns = |location: LocationId| {
            let at = selection.profile.locations[location as usize];
            let near = self
                .time_at
                .range((at.module, at.address)..=(at.module, at.address.saturating_add(NEAR_BYTES)));
            near.map(|(_, ns)| ns).sum::<f64>()
        };
        let own_ns = |(location, counts): (&LocationId, &InstructionSamples)| {
            let ns = counts.cycles.iter().sum::<f64>() / self.timebase.ghz;
            if basis == Basis::Time && source == EventSource::Loads { ns.min(near_ns(*location)) } else { ns }
        };
        let mut by_unit = FxHashMap::<_, f64>::default();
        instructions
            .iter()
            .for_each(|entry| *by_unit.entry(selection.unit_at(*entry.0)).or_default() += own_ns(entry));
        for (location, samples) in &mut instructions {
            let unit = selection.unit_at(*location);
            let kept = if basis == Basis::Time {
                (self.stalled_ns(unit, source) / by_unit[&unit]).min(1.0)
            } else {
                1.0
            };
            let ns_per_cycle =
                kept * own_ns((location, samples)) / samples.cycles.iter().sum::<f64>().max(1.0);
            samples.ns = samples.cycles.map(|cycles| cycles * ns_per_cycle);
        }
        SampledStalls { source, basis, event, instructions, loads: Vec::new() }
    }
}

/// Keeps each recorded branch's target, or `None` once it has had two.
fn note_targets(targets: &mut FxHashMap<LocationId, Option<LocationId>>, sample: &EventSample) {
    for branch in sample.branches() {
        let known = targets.entry(branch.from).or_insert(Some(branch.to));
        *known = known.filter(|target| *target == branch.to);
    }
}

impl InstructionSamples {
    fn add(&mut self, samples: u32, events: f64, limit: Limit, cycles: f64) {
        (self.events, self.samples) = (self.events + events, self.samples + u64::from(samples));
        self.cycles[limit as usize] += events * cycles;
    }
}
