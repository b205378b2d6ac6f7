//! Top-down analysis: user time, divided by what kept the core from doing more.

mod divide;
mod sources;
mod tree;

pub(crate) use divide::{Cycles, Division, is_miss, shared_cycles};
use rustc_hash::FxHashMap;
pub use sources::Sources;
pub use tree::{Breakdown, Node, Source};
use whyslow_profile::{FunctionId, LoopShape, Machine};

use crate::traces::{MissCounts, Modelling};
use crate::{Selection, Site};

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
    pub functions: Vec<FunctionTopDown<'a>>,
    /// By process and thread id.
    pub threads: Vec<((i32, i32), Breakdown)>,
    pub loops: Vec<HotLoop<'a>>,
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

/// An innermost loop.
#[derive(Clone, Debug, PartialEq)]
pub struct HotLoop<'a> {
    /// Its first instruction.
    pub site: Site<'a>,
    pub breakdown: Breakdown,
    /// Over the whole run. `None` if no burst could be timed.
    pub iterations: Option<f64>,
    /// This and the rest are for one iteration, by the model.
    pub instructions: f64,
    pub cycles: f64,
    /// Each port's busy cycles, busiest first.
    pub ports: Vec<(&'a str, f64)>,
    /// The slowest chain from one iteration to the next: each instruction, its opcode and its cycles.
    pub chain: Vec<(Site<'a>, &'a str, f64)>,
    pub(crate) shape: LoopShape,
}

pub(crate) fn top_down<'a>(selection: &Selection<'a>, modelling: &Modelling<'_, '_, 'a>) -> TopDown<'a> {
    let (mut misses, mut mispredicts) =
        (FxHashMap::<_, MissCounts>::default(), FxHashMap::<_, f64>::default());
    for spot in &modelling.spots {
        misses.entry(spot.function).or_default().merge(spot.misses);
        *mispredicts.entry(spot.function).or_default() += spot.mispredicts;
    }
    let mut functions = Vec::new();
    for (group, division) in &modelling.divisions {
        functions.extend(group.map(|id| FunctionTopDown {
            id,
            name: &selection.function(id).name,
            breakdown: division.breakdown,
            fit: division.fit,
            misses: modelling.is_timed().then(|| misses.get(&id).copied().unwrap_or_default()),
            mispredicts: modelling.is_timed().then(|| mispredicts.get(&id).copied().unwrap_or(0.0)),
        }));
    }
    functions.sort_by(|a, b| b.breakdown.total_ns().total_cmp(&a.breakdown.total_ns()).then(a.id.cmp(&b.id)));

    let mut threads =
        modelling.slices(|thread, _| (selection.thread(thread).pid, selection.thread(thread).tid));
    threads.sort_by(|a, b| b.1.total_ns().total_cmp(&a.1.total_ns()));
    let slice_ns = (selection.profile.totals.wall_ns / TIME_SLICES).max(SHORTEST_SLICE_NS);
    TopDown {
        machine: modelling.machine,
        run: modelling.whole(),
        fit: modelling.fit(),
        sibling_share: modelling.sibling_share(),
        functions,
        threads,
        loops: modelling.loops.iter().map(|found| found.shown.clone()).collect(),
        timeline: modelling.slices(|_, time_ns| time_ns / slice_ns * slice_ns),
    }
}
