//! Threads write different bytes of one cache line.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use whyslow_isa::Instruction;
use whyslow_profile::{AccessCount, AccessKind, DataRange, LINE_BYTES, LocationId, ThreadId};

use crate::diagnose::prelude::*;
use crate::weights::fraction;

pub const ADVICE: &str = "Give each thread's data a 64-byte line of its own (alignas(64), #[repr(align(64))]), or work on a local and store it once at the end.";
const MOST_COMPARED: usize = 2000;

struct Touch<'a> {
    thread: ThreadId,
    access: &'a AccessCount,
    range: &'a DataRange,
}

impl Touch<'_> {
    /// Whether its bytes lie beside those that `other` uses, in the same lines.
    fn is_beside(&self, other: &Touch) -> bool {
        let (ours, theirs) = (self.range, other.range);
        let is_small = |range: &DataRange| range.end.saturating_sub(range.start) <= 2 * LINE_BYTES;
        let lines = |range: &DataRange| (range.start / LINE_BYTES, range.end.saturating_sub(1) / LINE_BYTES);
        let overlaps = ours.start < theirs.end && theirs.start < ours.end;
        let side_by_side = !overlaps
            && is_small(ours)
            && is_small(theirs)
            && lines(ours).0 <= lines(theirs).1
            && lines(theirs).0 <= lines(ours).1;
        let takes_turns = |stride: u64| {
            (u64::from(self.access.size) + 1..=LINE_BYTES).contains(&stride)
                && !ours.start.abs_diff(theirs.start).is_multiple_of(stride)
        };
        let interleaved = overlaps
            && self.access.location == other.access.location
            && self.access.stride.is_some_and(|stride| takes_turns(stride.unsigned_abs()));
        side_by_side || interleaved
    }
}

/// Each pair is a writer and a thread that it disturbs, by the writer's instruction.
fn pairs<'t, 'a>(
    touches: &'t [Touch<'a>],
    evidence: &Evidence,
) -> BTreeMap<u32, (&'t Touch<'a>, &'t Touch<'a>)> {
    let pid = |touch: &Touch| evidence.selection.thread(touch.thread).pid;
    let victim = |writer: &'t Touch<'a>| {
        let others =
            || touches.iter().filter(|other| other.thread != writer.thread && pid(other) == pid(writer));
        let other = others().find(|other| writer.is_beside(other))?;
        let shares_bytes = others().any(|other| other.range.start == writer.range.start);
        (!shares_bytes).then_some((writer.access.location, (writer, other)))
    };
    touches.iter().filter(|touch| touch.access.kind() != AccessKind::Load).filter_map(victim).collect()
}

fn touches<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Touch<'a>> {
    if evidence.summary.cores_used() < 1.2 {
        return Vec::new();
    }
    let mut touches = Vec::new();
    for burst in evidence.selection.bursts() {
        touches.extend(burst.frequent_ranges().map(|(access, range)| Touch {
            thread: burst.thread,
            access,
            range,
        }));
    }
    touches.sort_by_key(|touch| (touch.thread, touch.access.location, touch.range.start));
    touches.dedup_by_key(|touch| (touch.thread, touch.access.location, touch.range.start));
    touches.sort_by_key(|touch| std::cmp::Reverse(touch.range.count));
    touches.truncate(MOST_COMPARED);
    touches
}

/// The instructions that write bytes of their own beside another thread's.
pub(super) fn writers(evidence: &Evidence) -> Vec<LocationId> {
    let touches = touches(evidence);
    pairs(&touches, evidence).into_keys().collect()
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let touches = touches(evidence);
    let pairs = pairs(&touches, evidence);
    let selection = evidence.selection;
    let function = |touch: &Touch| selection.function_at(touch.access.location);
    let functions: FxHashSet<_> =
        pairs.values().flat_map(|(writer, other)| [function(writer), function(other)]).collect();
    let draft = |mut cost: Cost<'e, 'a>| {
        let is_here = |touch: &Touch| cost.thread_ns(|row| row.function == Some(function(touch))) > 0.0;
        let (writer, other) = pairs
            .values()
            .filter(|(writer, other)| is_here(writer) || is_here(other))
            .max_by_key(|(writer, _)| writer.range.count)?;
        let writes_here = pairs.values().any(|(writer, _)| is_here(writer));
        [other, writer].iter().for_each(|touch| cost.point_at_instruction(selection, touch.access.location));
        // The model runs one thread alone, so what sharing costs is what it cannot explain.
        let extra = evidence.share_of_rows(&cost, |column| column.unexplained_part());
        // An atomic waits for its line on the spot, and so the samples show that by themselves.
        let at_atomics = fraction(
            cost.thread_ns(|row| writes_here && evidence.is_near(row, Instruction::is_atomic)),
            cost.thread_ns(|_| true),
        );
        cost.saved_ns *= extra.max(at_atomics);
        let name = |touch: &Touch| selection.thread(touch.thread).tid;
        let field = |touch: &Touch| selection.data_at(touch.access.location).map(crate::objects::data_name);
        let facts = [
            format!(
                "Thread {} writes {} in {}, and thread {} uses {}only {} bytes away, at {}.",
                name(writer),
                field(writer).unwrap_or_else(|| format!("{:#x}", writer.range.start)),
                writer.range.name,
                name(other),
                field(other).map_or("data ".into(), |field| field + ", "),
                writer.range.start.abs_diff(other.range.start),
                evidence.line_words(other.access.location)
            ),
            if at_atomics > 0.5 {
                format!("{} of its time is spent at atomic instructions.", words::percent(at_atomics))
            } else {
                format!(
                    "The code takes {:.1} times as long as it would with the line to itself.",
                    1.0 / (1.0 - extra).max(0.01)
                )
            },
        ];
        Some(cost.explain(
            Gain::Stall,
            "writes to a cache line that another thread is using other bytes of",
            facts,
            ADVICE,
        ))
    };
    let costs = evidence
        .rows(|row| row.is_user() && row.function.is_some_and(|function| functions.contains(&function)));
    costs.into_iter().filter_map(draft).collect()
}
