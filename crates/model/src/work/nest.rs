//! The calls and loops that are under way, and what each adds to its unit when it ends.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::Unit;

use super::repeats::{Memory, Repeats};
use super::scans::History;
use super::spans::Spans;

const MANY_VISITS: u64 = 500;
const SHORT_LOOP: u64 = 36;
/// A call for each byte that takes longer than this is refilling a buffer.
const SHORT_VISIT: u64 = 256;

/// Running sums over the trace. A visit's are the differences between its end and its start.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub steps: u32,
    pub executed: u64,
    /// With more for string instructions.
    pub instructions: u64,
    pub linkage: u64,
    pub checks: u64,
    pub products: u64,
    pub old_products: u64,
    pub loads: u64,
    pub loaded_bytes: u64,
    pub stored_bytes: u64,
    pub updated_lines: u64,
    /// Sums of digests, which wrap.
    pub inputs: u64,
    pub addresses: u64,
    /// Those two for the loads whose addresses move.
    pub items: u64,
    pub item_addresses: u64,
}

#[derive(Default)]
pub struct Record {
    pub address: u64,
    pub unit: Unit,
    pub history: History,
    /// The step at which its latest visit began, however short, and that of the outermost one under way.
    pub latest_start: u32,
    outermost_start: u32,
    /// More than one in a recursion.
    pub open: u32,
    repeats: Repeats,
}

pub struct Visit {
    pub record: u32,
    pub start: Totals,
    /// As `Scans` has them: all, kept, new and rewritten.
    pub lines: [u64; 4],
    pub fresh_lines: u64,
    pub path: u32,
    recurring: u64,
    kind: Kind,
    /// The trace saw it begin.
    is_whole: bool,
    /// Tells the calls apart.
    frame: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// With the address of its return address.
    Call {
        slot: u64,
        has_plain_exponent: bool,
    },
    Loop(u32),
}

/// A unit within the units that it was reached through.
pub struct Path {
    pub outer: Option<u32>,
    pub record: u32,
    /// Of a call. Just below it are its own variables.
    pub slot: Option<u64>,
    /// The step at which its visit began, while one is under way.
    pub open_since: Option<u32>,
}

#[derive(Default)]
pub struct Nest {
    pub records: Vec<Record>,
    /// Outermost first.
    pub visits: Vec<Visit>,
    pub paths: Vec<Path>,
    pub follows_stores: bool,
    pub memory: Memory,
    record_ids: FxHashMap<(Range<u64>, bool), u32>,
    path_ids: FxHashMap<(Option<u32>, u32), u32>,
    /// By span: those that hold it and itself, each with its record. Empty until it is needed.
    chains: Vec<Vec<(u32, u32)>>,
    frames: u64,
    /// That of the code outside all calls that the trace saw begin.
    outer_frame: u64,
}

impl Nest {
    pub fn new(memory: Memory) -> Self {
        Self { memory: memory.for_next_study(), ..Self::default() }
    }

    pub fn frame(&self) -> u64 {
        self.visits.last().map_or(self.outer_frame, |visit| visit.frame)
    }

    pub fn record_id(&mut self, code: Range<u64>, is_call: bool) -> u32 {
        *self.record_ids.entry((code.clone(), is_call)).or_insert_with(|| {
            let unit = Unit { bytes: (code.end - code.start) as u32, is_call, ..Unit::default() };
            self.records.push(Record {
                address: code.start,
                unit,
                repeats: Repeats::new(&code),
                ..Record::default()
            });
            self.records.len() as u32 - 1
        })
    }

    /// Ends the loops of the innermost call, and gives that call's slot.
    fn leave_loops(&mut self, now: &Totals) -> Option<u64> {
        loop {
            match self.visits.last()?.kind {
                Kind::Call { slot, .. } => return Some(slot),
                Kind::Loop(_) => self.close(now),
            }
        }
    }

    /// Ends the calls that an exception or a long jump has left, which had their slots below `limit`.
    fn abandon(&mut self, limit: u64, now: &Totals) {
        let is_call = |visit: &Visit| matches!(visit.kind, Kind::Call { .. });
        while let Some(call) = self.visits.iter().rposition(is_call)
            && matches!(self.visits[call].kind, Kind::Call { slot, .. } if slot < limit)
        {
            self.visits[call..].iter_mut().for_each(|visit| visit.is_whole = false);
            (call..self.visits.len()).for_each(|_| self.close(now));
        }
    }

    pub fn call(&mut self, record: u32, slot: u64, has_plain_exponent: bool, now: &Totals) {
        self.abandon(slot.saturating_add(1), now);
        self.frames += 1;
        self.open(record, Kind::Call { slot, has_plain_exponent }, true, self.frames, now);
    }

    /// Says whether the trace saw the call begin.
    pub fn come_back(&mut self, slot: u64, reads_result: bool, now: &Totals) -> bool {
        self.abandon(slot, now);
        let is_known = self.leave_loops(now) == Some(slot);
        if let Some(visit) = self.visits.last().filter(|_| is_known) {
            self.records[visit.record as usize].unit.returns_value |= reads_result;
            self.close(now);
        } else {
            self.frames += 1;
            self.outer_frame = self.frames;
        }
        is_known
    }

    /// Control has reached code whose innermost loop is `span`. `is_entered` is false if it was in there before.
    pub fn move_to(&mut self, spans: &Spans, span: Option<u32>, is_entered: bool, now: &Totals) {
        let span_of = |visit: &Visit| if let Kind::Loop(span) = visit.kind { Some(span) } else { None };
        if self.visits.last().and_then(span_of) == span && is_entered {
            return;
        }
        if !is_entered {
            self.chains.clear();
        }
        let Some(span) = span else {
            self.leave_loops(now);
            return;
        };
        self.chains.resize(self.chains.len().max(span as usize + 1), Vec::new());
        let known = Some(std::mem::take(&mut self.chains[span as usize])).filter(|chain| !chain.is_empty());
        let chain = known.unwrap_or_else(|| {
            let around = spans.around(spans.get(span).start);
            let length = around.iter().position(|other| *other == span).map_or(0, |last| last + 1);
            around[..length].iter().map(|id| (*id, self.record_id(spans.get(*id).clone(), false))).collect()
        });
        let first = self.visits.iter().rposition(|visit| span_of(visit).is_none()).map_or(0, |call| call + 1);
        let kept = self.visits[first..]
            .iter()
            .zip(&chain)
            .take_while(|(visit, (id, _))| span_of(visit) == Some(*id));
        let kept = kept.count();
        // A loop that is still under way ends here only because a new one has been found around it.
        for visit in &mut self.visits[first + kept..] {
            visit.is_whole &= chain.iter().all(|(id, _)| span_of(visit) != Some(*id));
        }
        (first + kept..self.visits.len()).for_each(|_| self.close(now));
        for (id, record) in &chain[kept..] {
            self.open(*record, Kind::Loop(*id), is_entered, self.frame(), now);
        }
        self.chains[span as usize] = chain;
    }

    /// Stops following the loops that are too short to be of any use, which takes most of a long study's time.
    pub fn forget_short_loops(&mut self, spans: &mut Spans) {
        let is_short = |record: u32| {
            let unit = &self.records[record as usize].unit;
            unit.visits >= MANY_VISITS && unit.instructions < SHORT_LOOP * unit.visits
        };
        let short = Vec::from_iter(
            self.chains.iter().filter_map(|chain| chain.last()).filter(|(_, record)| is_short(*record)),
        );
        if !short.is_empty() {
            short.into_iter().for_each(|(span, _)| spans.forget(*span));
            self.chains.clear();
        }
    }

    fn open(&mut self, record: u32, kind: Kind, is_whole: bool, frame: u64, now: &Totals) {
        let known = &mut self.records[record as usize];
        known.history.first_start = known.history.first_start.min(now.steps);
        known.outermost_start = if known.open == 0 { now.steps } else { known.outermost_start };
        known.open += 1;
        let mut path = u32::MAX;
        if self.follows_stores {
            let outer = self.visits.last().map(|visit| visit.path);
            path = *self.path_ids.entry((outer, record)).or_insert_with(|| {
                self.paths.push(Path { outer, record, slot: None, open_since: None });
                self.paths.len() as u32 - 1
            });
            let slot = if let Kind::Call { slot, .. } = kind { Some(slot) } else { None };
            self.paths[path as usize] = Path { outer, record, slot, open_since: Some(now.steps) };
        }
        self.visits.push(Visit {
            record,
            start: *now,
            lines: [0; 4],
            fresh_lines: 0,
            recurring: self.memory.recurring,
            path,
            kind,
            is_whole,
            frame,
        });
    }

    fn close(&mut self, now: &Totals) {
        let Some(Visit { record, start, lines, fresh_lines, path, recurring, kind, is_whole, .. }) =
            self.visits.pop()
        else {
            return;
        };
        let record = &mut self.records[record as usize];
        (record.open, record.latest_start) = (record.open - 1, start.steps);
        record.history.count(&start, now, is_whole.then_some(lines), &mut record.unit.scans);
        if let Some(path) = self.paths.get_mut(path as usize) {
            path.open_since = None;
        }
        if !is_whole {
            return;
        }
        let (unit, instructions) = (&mut record.unit, now.instructions - start.instructions);
        unit.visits += 1;
        unit.followed_visits += u64::from(self.follows_stores);
        unit.instructions += instructions;
        unit.linkage += now.linkage - start.linkage;
        unit.checks += now.checks - start.checks;
        unit.plain_exponents += u64::from(matches!(kind, Kind::Call { has_plain_exponent: true, .. }));
        unit.fresh_lines += if instructions <= SHORT_VISIT { fresh_lines } else { 0 };
        let recursion = (record.open > 0).then_some((record.outermost_start, recurring));
        record.repeats.count([&start, now], recursion, &mut self.memory, unit);
    }
}
