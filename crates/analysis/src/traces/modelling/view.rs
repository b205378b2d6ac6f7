//! The model's top-down analysis, by function, thread, loop and time.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, Machine};

use super::{HotLoop, MissCounts, Modelling, Roofline};
use crate::weights::fraction;
use crate::{Breakdown, Selection};

const TIME_SLICES: u64 = 16;
const SHORTEST_SLICE_NS: u64 = 100_000_000;

/// Each list but the timeline is largest first.
#[derive(Clone, Debug, PartialEq)]
pub struct TopDown<'a> {
    pub machine: &'a Machine,
    pub run: Breakdown,
    /// The model's time over the measured time, before any scaling. `None` if no burst could be timed, and then
    /// nothing shows as unexplained.
    pub fit: Option<f64>,
    /// The share of the core's slots that another hardware thread took, which may be another machine's.
    pub sibling_share: f64,
    /// Of the user time, that in code which was timed by replays.
    pub replayed_share: f64,
    pub functions: Vec<FunctionTopDown<'a>>,
    /// By process and thread id.
    pub threads: Vec<((i32, i32), Breakdown)>,
    pub loops: Vec<HotLoop<'a>>,
    pub roofline: Option<Roofline>,
    /// By the time at which each slice starts.
    pub timeline: Vec<(u64, Breakdown)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionTopDown<'a> {
    pub(crate) id: FunctionId,
    pub name: &'a str,
    pub breakdown: Breakdown,
    pub fit: Option<f64>,
    /// Over the whole run. `None` if no burst could be timed.
    pub misses: Option<MissCounts>,
    pub mispredicts: Option<f64>,
}

impl TopDown<'_> {
    pub fn caveats(&self) -> Vec<String> {
        let unchecked = (!self.machine.is_checked && !self.machine.is_calibrated).then(|| {
            format!("The model's timings for {} were never checked on such a core.", self.machine.core)
        });
        let untimed =
            self.fit.is_none().then(|| "No trace could be timed, so the model's errors do not show.".into());
        unchecked.into_iter().chain(untimed).collect()
    }
}

pub(crate) fn top_down<'a>(selection: &Selection<'a>, modelling: &Modelling<'_, 'a>) -> TopDown<'a> {
    let (mut misses, mut mispredicts) =
        (FxHashMap::<_, MissCounts>::default(), FxHashMap::<_, f64>::default());
    for instruction in modelling.instructions.values() {
        misses.entry(instruction.function).or_default().merge(instruction.misses);
        *mispredicts.entry(instruction.function).or_default() += instruction.mispredicts;
    }
    let function = |id: FunctionId| {
        let (breakdown, fit) = modelling.of(|group| group.function == Some(id));
        FunctionTopDown {
            id,
            name: &selection.function(id).name,
            breakdown,
            fit,
            misses: modelling.is_timed().then(|| misses.get(&id).copied().unwrap_or_default()),
            mispredicts: modelling.is_timed().then(|| mispredicts.get(&id).copied().unwrap_or(0.0)),
        }
    };
    let ids = BTreeSet::from_iter(modelling.divisions.keys().filter_map(|group| group.function));
    let mut functions: Vec<_> = ids.into_iter().map(function).collect();
    functions.sort_by(|a, b| b.breakdown.total_ns().total_cmp(&a.breakdown.total_ns()).then(a.id.cmp(&b.id)));

    let mut threads =
        modelling.slices(|thread, _| (selection.thread(thread).pid, selection.thread(thread).tid));
    threads.sort_by(|a, b| b.1.total_ns().total_cmp(&a.1.total_ns()));
    let replayed = modelling.divisions.values().filter(|division| division.is_replayed);
    let slice_ns = (selection.profile.totals.wall_ns / TIME_SLICES).max(SHORTEST_SLICE_NS);
    TopDown {
        machine: modelling.machine,
        run: modelling.whole(),
        fit: modelling.fit(),
        sibling_share: modelling.sibling_share(),
        replayed_share: fraction(
            replayed.map(|division| division.breakdown.total_ns()).sum(),
            modelling.whole().total_ns(),
        ),
        functions,
        threads,
        loops: modelling.hot_loops(|_| true),
        roofline: modelling.roofline(),
        timeline: modelling.slices(|_, time_ns| time_ns / slice_ns * slice_ns),
    }
}
