//! Units of work, by which two runs that did different amounts can still be compared.
//!
//! Fewer calls may be the very gain that the user is after. So units replace the runs' times only where the user has marked
//! them as regions, or where a benchmark harness has chosen how many to run.

use std::collections::BTreeMap;

use whyslow_profile::{Burst, Frame, LocationId, SampleMode, StackId};

use crate::traces::Traces;
use crate::{Estimate, Selection, regions, stable_names};

/// The functions under which Google Benchmark, Criterion, Go, libtest, Divan, nanobench and Catch2 repeat a benchmark.
const HARNESSES: [&str; 7] = [
    "benchmark::",
    "criterion::bencher::",
    "testing.(*B).",
    "test::bench::",
    "divan::",
    "ankerl::nanobench::",
    "Catch::Benchmark::",
];
/// What a harness's loop looks like where the user writes it.
const LOOP_TEXTS: [&str; 5] = ["b.N", "b.Loop()", "pb.Next()", ": state)", "KeepRunning()"];
/// Of a run's time, or a benchmark's: what a region or a function must have to stand for it.
const MOST: f64 = 0.6;
/// Of the time in all benchmarks.
const LEAST_BENCHMARK: f64 = 0.03;
const DEEPEST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitKind {
    Region,
    /// Of a benchmark's loop.
    Iteration,
    Call,
}

impl UnitKind {
    pub fn key(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Iteration => "iteration",
            Self::Call => "call",
        }
    }
}

/// Pairs are before and after.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit<'a> {
    pub kind: UnitKind,
    pub name: &'a str,
    pub counts: [f64; 2],
    /// Of all of them: a region's wall time, or else CPU time.
    pub ns: [f64; 2],
    /// Of the ratio of the counts, as a share.
    pub error: f64,
}

impl<'a> Unit<'a> {
    fn new(kind: UnitKind, name: &'a str, counts: [Estimate; 2], ns: [f64; 2]) -> Option<Self> {
        let [before, after] = counts.map(|count| count.high / count.value - 1.0);
        let counts = counts.map(|count| count.value);
        counts.iter().chain(&ns).all(|figure| *figure > 0.0).then_some(Unit {
            kind,
            name,
            counts,
            ns,
            error: before.hypot(after),
        })
    }

    pub fn each_ns(&self) -> [f64; 2] {
        [0, 1].map(|side| self.ns[side] / self.counts[side])
    }

    /// The amount after over that before.
    pub fn growth(&self) -> f64 {
        self.counts[1] / self.counts[0]
    }

    fn differs(&self) -> bool {
        self.growth().ln().abs() > (self.error + 0.02).ln_1p()
    }
}

/// What is known of the amounts that two runs did.
pub(super) enum Work<'a> {
    /// They are taken to have done the same. A function that they called a different number of times is worth a mention.
    Same(Option<Unit<'a>>),
    Region(Unit<'a>),
    /// With each side's benchmark for each stack. The list is empty if no iterations could be counted.
    Benchmarks(Vec<(&'a str, Unit<'a>)>, [BTreeMap<StackId, &'a str>; 2]),
}

struct Side<'s, 'a> {
    selection: &'s Selection<'a>,
    traces: Option<Traces<'s, 'a>>,
    /// The stacks that are in a benchmark, and its name.
    benchmarks: BTreeMap<StackId, &'a str>,
}

impl<'s, 'a> Side<'s, 'a> {
    fn new(selection: &'s Selection<'a>) -> Self {
        let mut side = Side { selection, traces: Traces::new(selection), benchmarks: BTreeMap::new() };
        if selection.profile.functions.iter().any(|function| is_harness(&function.name)) {
            let stacks = selection.stacks.iter().map(|((stack, _), _)| *stack);
            side.benchmarks = stacks.filter_map(|stack| Some((stack, side.benchmark_of(stack)?))).collect();
        }
        side
    }

    fn name(&self, frame: &Frame) -> &'a str {
        stable_names::function(&self.selection.function(frame.function).name)
    }

    /// The outermost of the user's functions under a harness.
    fn benchmark_of(&self, stack: StackId) -> Option<&'a str> {
        let frames = Vec::from_iter(self.selection.locations(stack).flatten());
        let mut inside = frames.into_iter().rev().skip_while(|frame| !is_harness(self.name(frame)));
        inside.find(|frame| self.is_users(frame)).map(|frame| self.name(frame))
    }

    fn is_users(&self, frame: &Frame) -> bool {
        !self.selection.is_standard(frame)
            && !self.selection.is_system(frame.function)
            && !self.selection.function(frame.function).unnamed
            && !is_harness(self.name(frame))
    }

    /// `None` stands for the whole run.
    fn has(&self, stack: StackId, benchmark: Option<&str>) -> bool {
        benchmark.is_none() || self.benchmarks.get(&stack).copied() == benchmark
    }

    fn stacks(&self, benchmark: Option<&str>) -> impl Iterator<Item = (StackId, f64)> {
        let all = self.selection.stacks.iter().map(|((stack, _), ns)| (*stack, *ns as f64));
        all.filter(move |(stack, _)| self.has(*stack, benchmark))
    }

    fn ns(&self, benchmark: Option<&str>) -> f64 {
        self.stacks(benchmark).map(|(_, ns)| ns).sum()
    }

    /// How often something happened in a benchmark, if `in_trace` says how often it does in a trace.
    fn count(&self, benchmark: Option<&str>, in_trace: impl Fn(&Burst) -> u64) -> Option<Estimate> {
        let samples = || self.selection.samples.iter().filter(|sample| sample.mode == SampleMode::User);
        let is_inside = |burst: &Burst| {
            let nearest = || {
                samples()
                    .filter(|sample| sample.thread == burst.thread)
                    .min_by_key(|sample| sample.time_ns.abs_diff(burst.paused.end_ns))
            };
            benchmark.is_none() || nearest().is_some_and(|sample| self.has(sample.stack, benchmark))
        };
        let user_ns: u64 =
            samples().filter(|sample| self.has(sample.stack, benchmark)).map(|sample| sample.weight_ns).sum();
        Some(self.traces.as_ref()?.frequency(is_inside, in_trace)?.times(user_ns as f64))
    }

    fn is_harness_loop(&self, branch: LocationId) -> bool {
        let frames = &self.selection.profile.frames[branch as usize];
        let is_written_here = |frame: &Frame| {
            self.selection
                .source_text(frame)
                .is_some_and(|text| LOOP_TEXTS.iter().any(|part| text.contains(part)))
        };
        let innermost =
            frames.iter().find(|frame| is_harness(self.name(frame)) || !self.selection.is_standard(frame));
        innermost.is_some_and(|frame| is_harness(self.name(frame)) || is_written_here(frame))
    }

    fn iterations(&self, benchmark: &str) -> Option<Estimate> {
        self.count(Some(benchmark), |burst| {
            // The loop's test goes the same way throughout a trace. Others on its line run as often, or more.
            let steady = burst.branches.iter().filter(|branch| branch.taken.min(branch.not_taken) <= 1);
            let tests = steady.filter(|branch| self.is_harness_loop(branch.location));
            tests
                .map(|branch| branch.taken.max(branch.not_taken))
                .filter(|turns| *turns > 2)
                .min()
                .unwrap_or(0)
        })
    }

    /// The user's functions that most of the time is under, outermost first, each with its time and the places that call it.
    fn busiest(&self, benchmark: Option<&str>) -> Vec<(&'a str, f64, Vec<LocationId>)> {
        let (selection, mut functions) = (self.selection, BTreeMap::<_, (f64, usize, Vec<_>)>::new());
        for (stack, ns) in self.stacks(benchmark) {
            let (locations, mut seen) = (Vec::from_iter(selection.profile.stack(stack)), Vec::new());
            for (depth, pair) in locations.windows(2).rev().take(DEEPEST).enumerate() {
                let callee =
                    selection.profile.frames[pair[0] as usize].last().filter(|frame| self.is_users(frame));
                // Only the outermost call of a recursion counts.
                let Some(name) = callee.map(|frame| self.name(frame)).filter(|name| !seen.contains(name))
                else {
                    continue;
                };
                seen.push(name);
                let (sum, deepest, sites) = functions.entry(name).or_default();
                (*sum, *deepest) = (*sum + ns, depth.max(*deepest));
                sites.extend(Some(pair[1]).filter(|site| !sites.contains(site)));
            }
        }
        let least_ns = MOST * self.ns(benchmark);
        let mut busiest = Vec::from_iter(functions.into_iter().filter(|(_, (ns, ..))| *ns >= least_ns));
        busiest.sort_by_key(|(_, (_, depth, _))| *depth);
        busiest.into_iter().map(|(name, (ns, _, sites))| (name, ns, sites)).collect()
    }

    fn calls(&self, benchmark: Option<&str>, function: &str, sites: &[LocationId]) -> Option<Estimate> {
        let (selection, profile) = (self.selection, self.selection.profile);
        if profile.probes.is_none() {
            return self.count(benchmark, |burst| crate::traces::executions_at(profile, burst, sites));
        }
        let is_callee = |stack| {
            selection
                .locations(stack)
                .next()
                .and_then(<[_]>::last)
                .is_some_and(|frame| self.name(frame) == function)
        };
        Some(Estimate::exact(
            profile
                .call_paths
                .iter()
                .filter(|path| is_callee(path.stack))
                .map(|path| path.count as f64)
                .sum(),
        ))
    }
}

fn is_harness(function: &str) -> bool {
    HARNESSES
        .iter()
        .any(|harness| function.trim_start_matches("void ").trim_start_matches('<').starts_with(harness))
}

/// The outermost function that both sides spend most of their time under, and were seen to call.
fn common_call<'a>(sides: &[Side<'_, 'a>; 2], benchmark: Option<&str>) -> Option<Unit<'a>> {
    let [before, after] = sides.each_ref().map(|side| side.busiest(benchmark));
    before.iter().filter(|(name, ..)| Some(*name) != benchmark).find_map(|(name, before_ns, before_sites)| {
        let (_, after_ns, after_sites) = after.iter().find(|(other, ..)| other == name)?;
        let counts =
            [sides[0].calls(benchmark, name, before_sites)?, sides[1].calls(benchmark, name, after_sites)?];
        Unit::new(UnitKind::Call, name, counts, [*before_ns, *after_ns])
    })
}

fn common_region<'a>(selections: [&Selection<'a>; 2], is_self_timed: bool) -> Option<Unit<'a>> {
    let [before, after] = selections.map(|selection| {
        let busy_ns = selection.total_ns.min(selection.profile.totals.wall_ns) as f64;
        let mut rows = regions::unexplained(selection);
        rows.retain(|row| is_self_timed || row.total_ns as f64 >= MOST * busy_ns);
        rows
    });
    before.iter().find_map(|row| {
        let rows = [row, after.iter().find(|other| other.name == row.name)?];
        Unit::new(
            UnitKind::Region,
            row.name,
            rows.map(|row| Estimate::exact(row.count as f64)),
            rows.map(|row| row.total_ns as f64),
        )
    })
}

pub(super) fn work<'a>(selections: [&Selection<'a>; 2]) -> Work<'a> {
    let sides = selections.map(Side::new);
    let is_self_timed = sides.iter().all(|side| !side.benchmarks.is_empty());
    match common_region(selections, is_self_timed) {
        Some(region) if region.differs() => return Work::Region(region),
        Some(_) => return Work::Same(None),
        None if !is_self_timed => return Work::Same(common_call(&sides, None).filter(Unit::differs)),
        None => {}
    }
    let times = sides[0].stacks(None).filter_map(|(stack, ns)| Some((*sides[0].benchmarks.get(&stack)?, ns)));
    let mut times = Vec::from_iter(crate::weights::sums(times));
    let least_ns = LEAST_BENCHMARK * times.iter().map(|(_, ns)| ns).sum::<f64>();
    times.retain(|(_, ns)| *ns >= least_ns);
    times.sort_by(|a, b| b.1.total_cmp(&a.1));
    let unit = |(name, _): (&'a str, f64)| {
        let counts = sides[0].iterations(name).zip(sides[1].iterations(name));
        let ns = sides.each_ref().map(|side| side.ns(Some(name)));
        let by_loop = counts.and_then(|counts| Unit::new(UnitKind::Iteration, name, counts.into(), ns));
        Some((name, by_loop.or_else(|| common_call(&sides, Some(name)))?))
    };
    let units = times.into_iter().filter_map(unit).collect();
    Work::Benchmarks(units, sides.map(|side| side.benchmarks))
}
