//! How much a fix would gain, as a range.
//!
//! A rule says how much time its cause takes. A real fix leaves some of that, and since it rewrites the code around the
//! cause, it takes some other time with it. The shares below were fitted to fixes whose gains were measured, and
//! `docs/measurements.md` says how often the range holds on others.

use rustc_hash::FxHashMap;

use super::cost::{Cost, Draft, Gain};
use super::evidence::Evidence;
use super::piece::Piece;
use crate::account::Row;
use crate::weights::{fraction, sums};

/// Of a stall, and of work that is replaced: what stays after a fix.
const LEFT_OF_STALL: f64 = 0.15;
const LEFT_OF_WORK: f64 = 0.05;
/// Of the other time in the same functions: what goes with a fix.
const TAKEN_ALONG: f64 = 0.3;
/// The ends are this factor apart, or this share of the time if that is more. A wider range would say nothing.
const WIDTH_FACTOR: f64 = 3.0;
const WIDTH_SHARE: f64 = 0.25;
/// Interrupts and the like come with the time that is saved, and go with it.
const OVERHEAD: f64 = 1.05;
/// Nothing is promised to be over a hundred times as fast.
const MOST_SAVED: f64 = 0.99;
/// A function with less of a cost is not one that its fix rewrites.
const LEAST_PART: f64 = 0.05;

/// Of the whole program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speedup {
    pub likely: f64,
    pub low: f64,
    /// `None` if it grows with the input.
    pub high: Option<f64>,
}

/// Shares of the wall time.
#[derive(Clone, Copy)]
struct Stakes {
    /// What the rule says would go.
    saved: f64,
    /// All that is spent in the code which a fix changes.
    reach: f64,
    /// In the same loops, but not part of the cost.
    unexplained: f64,
}

impl Stakes {
    fn new(evidence: &Evidence, cost: &Cost) -> Self {
        let selection = evidence.selection;
        let innermost = |piece: &Piece| piece.calls(selection, 1).next().map(|call| call.function);
        let mut functions = sums(cost.pieces().iter().map(|piece| (innermost(piece), piece.wall_ns)));
        functions.retain(|_, ns| *ns > LEAST_PART * cost.wall_ns());
        let looped =
            cost.pieces().iter().filter_map(|piece| piece.column.and(piece.row.table).zip(Some(piece.row)));
        let unexplained_share = |row: &Row| {
            let columns = evidence.table(row).into_iter().flat_map(|table| &table.columns);
            columns.map(|column| column.share * column.unexplained_part()).sum::<f64>()
        };
        let mut loops = FxHashMap::default();
        looped.for_each(|(table, row)| _ = loops.entry(table).or_insert_with(|| unexplained_share(row)));
        // To wait less is to change what the function does in between.
        let waiting = cost.places().0.filter(|_| cost.thread_ns(|row| row.wait().is_some()) > 0.0);
        let is_under = |piece: &Piece| {
            waiting.is_some_and(|place| {
                piece.calls(selection, 0).any(|call| selection.place_name(call.function) == place.function)
            })
        };
        let (mut reach_ns, mut unexplained_ns) = (0.0, 0.0);
        for piece in evidence.labels.rows(|_| 1.0) {
            let in_loop = piece.row.table.and_then(|table| loops.get(&table));
            if in_loop.is_some() || functions.contains_key(&innermost(&piece)) || is_under(&piece) {
                reach_ns += piece.wall_ns;
            }
            unexplained_ns += piece.wall_ns * in_loop.unwrap_or(&0.0);
        }
        let own_ns: f64 = cost.columns().map(|(column, ns)| ns * column.unexplained).sum();
        let [saved, reach, unexplained] =
            [cost.saved_ns, reach_ns.max(cost.saved_ns), unexplained_ns - own_ns]
                .map(|ns| fraction(ns, evidence.span_ns));
        Stakes { saved, reach, unexplained }
    }

    fn speedup(self, gain: Gain) -> Option<Speedup> {
        let left = match gain {
            Gain::Unknown => return None,
            Gain::Stall => LEFT_OF_STALL,
            Gain::Work => LEFT_OF_WORK,
            Gain::Grows => 0.0,
        };
        let most = (self.reach * OVERHEAD).min(MOST_SAVED);
        let likely = (self.saved * (1.0 - left) + TAKEN_ALONG * (self.reach - self.saved)).min(most);
        let above = (1.0 - (1.0 - likely) / WIDTH_FACTOR.sqrt()).max(likely + WIDTH_SHARE / 2.0);
        let high = (above + self.unexplained).min(most);
        let low = (1.0 - WIDTH_FACTOR * (1.0 - high)).min(high - WIDTH_SHARE).clamp(likely / 2.0, likely);
        let speedup = |saved: f64| 1.0 / (1.0 - saved);
        Some(Speedup {
            likely: speedup(likely),
            low: speedup(low),
            high: (gain != Gain::Grows).then(|| speedup(high)),
        })
    }
}

pub fn speedup(evidence: &Evidence, draft: &Draft) -> Option<Speedup> {
    (draft.gain != Gain::Unknown).then(|| Stakes::new(evidence, &draft.cost))?.speedup(draft.gain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(gain: Gain, [saved, reach, unexplained]: [f64; 3]) -> Speedup {
        Stakes { saved, reach, unexplained }.speedup(gain).unwrap()
    }

    #[test]
    fn the_ends_are_in_order_and_near_enough_to_be_of_use() {
        let shares = || (0..=20).map(|step| f64::from(step) / 20.0);
        for (saved, reach) in shares().flat_map(|reach| shares().map(move |part| (part * reach, reach))) {
            for gain in [Gain::Stall, Gain::Work] {
                let Speedup { likely, low, high } = range(gain, [saved, reach, 0.0]);
                let high = high.unwrap();
                assert!(1.0 <= low && low <= likely && likely <= high && high <= 100.001, "{saved} {reach}");
                assert!(high / low < 3.001 || 1.0 / low - 1.0 / high < 0.251, "{saved} {reach}");
            }
        }
    }

    #[test]
    fn a_fix_gains_no_more_than_the_code_that_it_changes_takes() {
        assert!(range(Gain::Work, [0.3, 0.32, 0.5]).high.unwrap() < 1.52);
    }

    #[test]
    fn unexplained_time_raises_the_upper_end_but_not_the_likeliest_gain() {
        let [known, unknown] = [0.0, 0.2].map(|unexplained| range(Gain::Stall, [0.4, 0.9, unexplained]));
        assert!(known.likely == unknown.likely && unknown.high.unwrap() > 1.5 * known.high.unwrap());
    }

    #[test]
    fn a_gain_that_grows_has_no_upper_end() {
        assert_eq!(range(Gain::Grows, [0.9, 0.9, 0.0]).high, None);
    }
}
