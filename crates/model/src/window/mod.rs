//! Runs a trace through the caches and the branch predictor, and keeps what happened in a few windows of it.
//!
//! This pass knows nothing of time, and is cheap. The pipeline then runs on the windows alone, several times over.

mod data;
mod fetch;
mod first_touches;
mod lru;
mod predictor;
mod recent;

use std::ops::{Range, RangeInclusive};

use data::{DataCaches, Stride};
pub use data::{Level, Outcome, Prefetch, Translation};
use fetch::{Fetched, Fetcher};
use iced_x86::{FlowControl, InstructionInfoFactory};
use predictor::Predictor;
pub use recent::Earlier;
use rustc_hash::FxHashMap;
use whyslow_isa::trace::{AccessKind, AccessSite, Block, MOST_PAGES, NO_ACCESS, Step, Trace};

use crate::Surroundings;
use crate::core::{Core, Ticks};
use crate::op::{Op, Upper};

pub use whyslow_profile::LINE_BYTES;
pub const PAGE_BYTES: u64 = 4096;
/// The start of a trace that is run at all. The windows lie in its second half.
const WARMED_INSTRUCTIONS: u64 = 900_000;
/// The pipeline is most of a burst's cost, so a short trace has fewer windows.
const WINDOWS: RangeInclusive<u64> = 3..=6;
const INSTRUCTIONS_PER_WINDOW: u64 = 500_000;
const WINDOW_INSTRUCTIONS: u64 = 3_500;
/// Until a block has run this often, the model's predictor and code caches know less of it than the real ones do.
const FAMILIAR_EXECUTIONS: u8 = 12;
const COUNTED_BLOCKS: usize = 1 << 18;
/// Of a longer string instruction only this much is followed, and stands for the rest.
const MOST_STRING_LINES: u64 = 1024;
const MOST_ACCESSES: usize = 100_000;
const MOST_KEPT_OPS: usize = 100_000;

/// One execution of an instruction.
#[derive(Clone, Debug)]
pub struct Event {
    /// Index into `Window::ops`.
    pub op: u32,
    /// The op that began its block.
    pub block: u32,
    pub accesses: Range<u32>,
    /// How long the front end waited for its code.
    pub fetch_stall: Ticks,
    pub is_decoded: bool,
    pub is_taken: bool,
    pub is_mispredicted: bool,
    /// An indirect jump or call with several targets, which a slower predictor has to choose among.
    pub has_targets: bool,
    /// An SSE instruction that has to merge its result with what an AVX instruction left.
    pub merges_upper: bool,
    /// For a string instruction, all its lines over those in `accesses`.
    pub scale: f32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    pub address: u64,
    pub size: u16,
    pub loads: bool,
    pub stores: bool,
    /// Tells the operands of the trace apart.
    pub site: u32,
    pub outcome: Outcome,
    /// The nearest and the farthest level that the evidence allows.
    pub nearest: Level,
    pub farthest: Level,
    /// How much data the program is thought to go through before it comes back to this.
    pub extent_bytes: f64,
    /// How much memory the page tables for those data describe. It is more if their pages lie far apart.
    pub spanned_bytes: f64,
    pub earlier: Earlier,
    /// The access that brought its line into L1, if that is in the window.
    pub filler: Option<u32>,
    /// If it missed: a bit for each byte of the line that was used before the line was lost again.
    pub used_bytes: u64,
}

/// The windows of one trace, end to end.
pub struct Window<'a> {
    pub ops: &'a [Op],
    pub events: Vec<Event>,
    pub accesses: Vec<Access>,
    /// The events in code that the model had hardly met before.
    pub unfamiliar: usize,
    /// Where each window begins in the trace, and among the events.
    entries: Vec<(u64, usize)>,
}

/// The positions of the windows in a trace of this length.
pub fn window_starts(instructions: u64) -> impl Iterator<Item = u64> {
    let half = instructions.min(WARMED_INSTRUCTIONS) / 2;
    let windows = (instructions / INSTRUCTIONS_PER_WINDOW).clamp(*WINDOWS.start(), *WINDOWS.end());
    (0..windows).map(move |window| half + window * (half / windows + 1))
}

impl Window<'_> {
    /// The events of some positions in the trace, if one window has them all.
    pub fn events_at(&self, positions: &Range<u64>) -> Option<Range<usize>> {
        let entry = self.entries.iter().rposition(|(position, _)| *position <= positions.start)?;
        let (position, first) = self.entries[entry];
        let end = self.entries.get(entry + 1).map_or(self.events.len(), |(_, next)| *next);
        let [from, to] =
            [positions.start, positions.end].map(|other| first + other.saturating_sub(position) as usize);
        (from < to && to <= end).then_some(from..to)
    }

    pub fn op(&self, event: &Event) -> &Op {
        &self.ops[event.op as usize]
    }

    pub fn accesses_of(&self, event: &Event) -> &[Access] {
        &self.accesses[event.accesses.start as usize..event.accesses.end as usize]
    }
}

/// What lasts from one trace to the next: a program keeps running the same code, on other data.
pub struct FrontEnd {
    predictor: Predictor,
    fetcher: Fetcher,
    ops: Vec<Op>,
    /// By the address of a block.
    first_ops: FxHashMap<u64, Range<usize>>,
    /// By a hash of a block's address, how often it has run.
    executions: Vec<u8>,
    factory: InstructionInfoFactory,
}

/// Which instructions of a trace the pipeline is to run.
#[derive(Clone, Copy)]
pub enum Part {
    Windows,
    All,
}

impl FrontEnd {
    pub fn new(core: &Core) -> Self {
        FrontEnd {
            predictor: Predictor::new(&core.sizes),
            fetcher: Fetcher::new(core),
            ops: Vec::new(),
            first_ops: FxHashMap::default(),
            executions: vec![0; COUNTED_BLOCKS],
            factory: InstructionInfoFactory::new(),
        }
    }

    pub fn window(
        &mut self,
        trace: Trace,
        part: Part,
        surroundings: &Surroundings,
        core: &Core,
    ) -> Window<'_> {
        if self.ops.len() > MOST_KEPT_OPS {
            (self.ops, self.first_ops) = Default::default();
        }
        self.predictor.start_trace();
        let length = surroundings.instructions.min(WARMED_INSTRUCTIONS);
        let replayed = |start: u64| {
            surroundings
                .replayed
                .iter()
                .find(|one| (start..start + WINDOW_INSTRUCTIONS).contains(&one.instructions.start))
        };
        let window = |start| {
            start..replayed(start).map_or(0, |one| one.instructions.end).max(start + WINDOW_INSTRUCTIONS)
        };
        let windows = Vec::from_iter(window_starts(surroundings.instructions).map(window));
        let is_in_window = |position: u64| {
            matches!(part, Part::All) || windows.iter().any(|window| window.contains(&position))
        };
        let mut pass = Pass {
            front: self,
            core,
            caches: DataCaches::new(&core.sizes, surroundings.regions),
            first_sites: vec![None; trace.blocks().len()],
            strides: Vec::new(),
            events: Vec::new(),
            accesses: Vec::new(),
            unfamiliar: 0,
            is_upper_dirty: false,
        };
        let (mut position, mut previous, mut entries) = (0, None::<(&Block, bool)>, Vec::new());
        for step in trace.steps() {
            let jumped_from =
                previous.and_then(|(block, was_kept)| pass.leave(block, step.block.address(), was_kept));
            if position >= length || pass.accesses.len() > MOST_ACCESSES || pass.caches.pages() > MOST_PAGES {
                break;
            }
            let is_kept = is_in_window(position);
            if is_kept && !previous.is_some_and(|(_, was_kept)| was_kept) {
                entries.push((position, pass.events.len()));
            }
            pass.run(step, jumped_from, is_kept);
            position += step.block.instructions.len() as u64;
            previous = Some((step.block, is_kept));
        }
        let Pass { caches, events, mut accesses, unfamiliar, .. } = pass;
        let at_this_pace = caches.pages() as f64 * surroundings.instructions as f64 / position.max(1) as f64;
        let is_growing = surroundings.pages as f64 > 0.6 * at_this_pace;
        first_touches::place(&mut accesses, surroundings, is_growing, caches.spread(), &core.sizes);
        recent::relate(&mut accesses);
        Window { ops: &self.ops, events, accesses, unfamiliar, entries }
    }

    fn ops_of(&mut self, block: &Block, core: &Core) -> Range<usize> {
        let is_same = |ops: &&Range<usize>| {
            self.ops[(*ops).clone()].iter().map(|op| &op.instruction).eq(&block.instructions)
        };
        if let Some(ops) = self.first_ops.get(&block.address()).filter(is_same) {
            return ops.clone();
        }
        let start = self.ops.len();
        self.ops.extend(Op::of_block(&block.instructions, core, &mut self.factory));
        self.first_ops.insert(block.address(), start..self.ops.len());
        start..self.ops.len()
    }
}

struct Pass<'a> {
    front: &'a mut FrontEnd,
    core: &'a Core,
    caches: DataCaches<'a>,
    /// For each block of the trace, where its operands begin in `strides`.
    first_sites: Vec<Option<u32>>,
    strides: Vec<Stride>,
    events: Vec<Event>,
    accesses: Vec<Access>,
    unfamiliar: usize,
    is_upper_dirty: bool,
}

impl Pass<'_> {
    /// Goes from the end of `block` to `target`. Returns the address of the branch, if that took one.
    fn leave(&mut self, block: &Block, target: u64, was_kept: bool) -> Option<u64> {
        let (last, predictor) = (block.instructions.last()?, &mut self.front.predictor);
        let flow = last.flow_control();
        let is_taken = target != last.next_ip();
        let is_mispredicted = match flow {
            FlowControl::ConditionalBranch | FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                predictor.misses(last.ip(), target)
            }
            FlowControl::Return => predictor.misses_return(target),
            _ => false,
        };
        if is_taken && matches!(flow, FlowControl::Call | FlowControl::IndirectCall) {
            predictor.note_call(last.next_ip());
        }
        if is_taken {
            predictor.note_taken(last.ip(), target);
        }
        if let Some(event) = self.events.last_mut().filter(|_| was_kept) {
            (event.is_taken, event.is_mispredicted) = (is_taken, is_mispredicted);
            event.has_targets = matches!(flow, FlowControl::IndirectBranch | FlowControl::IndirectCall)
                && predictor.varies(last.ip());
        }
        is_taken.then(|| last.ip())
    }

    fn run(&mut self, step: Step, jumped_from: Option<u64>, is_kept: bool) {
        let fetched = self.front.fetcher.fetch(step.block, jumped_from, self.core);
        let executions =
            &mut self.front.executions[lru::scramble(step.block.address()) as usize % COUNTED_BLOCKS];
        *executions = executions.saturating_add(1);
        if is_kept && *executions < FAMILIAR_EXECUTIONS {
            self.unfamiliar += step.block.instructions.len();
        }
        let first_site = *self.first_sites[step.index].get_or_insert_with(|| {
            self.strides.extend(step.block.sites.iter().map(|_| Stride::default()));
            (self.strides.len() - step.block.sites.len()) as u32
        });
        let sites = (first_site..)
            .zip(&step.block.sites)
            .zip(step.addresses)
            .filter(|(_, address)| **address != NO_ACCESS);
        if !is_kept {
            sites.for_each(|((id, site), address)| self.access(id, site, *address, step, false));
            return;
        }
        let mut sites = sites.peekable();
        let ops = self.front.ops_of(step.block, self.core);
        for (index, op) in ops.clone().enumerate() {
            let first = self.accesses.len() as u32;
            while let Some(((id, site), address)) =
                sites.next_if(|((_, site), _)| usize::from(site.instruction) == index)
            {
                self.access(id, site, *address, step, true);
            }
            let upper = self.front.ops[op].upper;
            self.is_upper_dirty = upper == Upper::Dirties || self.is_upper_dirty && upper != Upper::Clears;
            let Fetched { decoded, stall } = fetched;
            self.events.push(Event {
                op: op as u32,
                block: ops.start as u32,
                accesses: first..self.accesses.len() as u32,
                fetch_stall: if index == 0 { stall } else { 0 },
                is_decoded: decoded,
                is_taken: false,
                is_mispredicted: false,
                has_targets: false,
                merges_upper: upper == Upper::Keeps
                    && self.is_upper_dirty
                    && self.core.traits.dirty_upper_waits,
                scale: match step.block.sites.first().filter(|_| step.block.is_string) {
                    Some(site) => (string_lines(site, step) as f32 / MOST_STRING_LINES as f32).max(1.0),
                    None => 1.0,
                },
            });
        }
    }

    #[inline]
    fn access(&mut self, id: u32, site: &AccessSite, address: u64, step: Step, is_kept: bool) {
        let mut keep = |address: u64, size: u16, outcome: Outcome| {
            if is_kept {
                let (loads, stores) = (site.kind != AccessKind::Store, site.kind.writes());
                self.accesses.push(Access {
                    address,
                    size,
                    loads,
                    stores,
                    site: id,
                    outcome,
                    ..Access::default()
                });
            }
        };
        if step.block.is_string {
            for line in
                (address / LINE_BYTES..).take(string_lines(site, step).min(MOST_STRING_LINES) as usize)
            {
                let address = line.wrapping_mul(LINE_BYTES);
                keep(address, LINE_BYTES as u16, self.caches.touch(address, Prefetch::Stream));
            }
            return;
        }
        let mut outcome = self.caches.access(address, &mut self.strides[id as usize]);
        let last = address.saturating_add(u64::from(site.size).saturating_sub(1));
        if last / LINE_BYTES != address / LINE_BYTES {
            let second = self.caches.touch(last, Prefetch::Stream);
            outcome = if outcome.level == Level::L1 { second } else { outcome };
        }
        keep(address, site.size, outcome);
    }
}

fn string_lines(site: &AccessSite, step: Step) -> u64 {
    step.elements.saturating_mul(site.size.into()).div_ceil(LINE_BYTES)
}
