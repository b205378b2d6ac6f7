//! Adds the threads' figures up, and turns them into the profile's facts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_probes::{Arena, Costs, Histogram, Lane, Path};
use whyslow_profile::{
    CallPath, CallTimes, EMPTY_STACK, LeftAlone, Probes, Sample, SampleMode, StackId, ThreadId, Wait,
};

use super::functions::Functions;
use crate::stacks::Interner;
use crate::store::Store;

/// Waiting for a CPU is worth a remark from this share of the time on.
const NOTABLE_PREEMPTION: f64 = 0.1;
const NOTABLE_PROBES_NS: u64 = 10_000_000;
/// Probes do not see what a thread waits for.
const WAIT_REASON: &str = "a call to return";

/// In ticks, but for the count.
#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    own: f64,
    own_blocked: f64,
    total: f64,
    total_blocked: f64,
    probes: f64,
}

#[derive(Default)]
pub(super) struct Sums {
    ticks_per_ns: f64,
    /// By thread, stack, and whether that is cut.
    paths: BTreeMap<(ThreadId, StackId, bool), Sum>,
    /// By thread, and by a stack of the function alone.
    counts: BTreeMap<(ThreadId, StackId), u64>,
    lengths: FxHashMap<u32, Histogram>,
    /// The most that the probes held one thread up.
    longest_delay: f64,
    running: f64,
    preempted: f64,
    calls_from_generated_code: f64,
    probes: f64,
}

/// Calls that never returned end where their thread does.
fn close_open_calls(lane: &mut Lane) {
    for times in &mut lane.times {
        if let Some((path, clock, blocked)) = times.open {
            let (path, length) = (&mut lane.paths[path], lane.clock.saturating_sub(clock));
            path.total = path.total.saturating_add(length);
            path.total_blocked = path.total_blocked.saturating_add(lane.blocked.saturating_sub(blocked));
            times.lengths.add_one(length);
        }
    }
}

impl Sums {
    pub fn new(ticks_per_ns: f64) -> Self {
        Self { ticks_per_ns, ..Self::default() }
    }

    pub fn add(
        &mut self,
        thread: ThreadId,
        mut lane: Lane,
        costs: Costs,
        functions: &mut Functions,
        interner: &mut Interner,
    ) {
        close_open_calls(&mut lane);
        lane.times
            .iter()
            .for_each(|times| self.lengths.entry(times.function).or_default().add(&times.lengths));
        // For each path: its stack, and the path that its own time goes to.
        let mut places: Vec<Option<(StackId, bool, Option<usize>)>> = Vec::new();
        let mut sums = vec![Sum::default(); lane.paths.len()];
        for (index, path) in lane.paths.iter().enumerate() {
            let Path { function, count, .. } = *path;
            let cut_caller = path.calling_function.and_then(|caller| functions.locate(caller, interner));
            let root = (interner.push(EMPTY_STACK, cut_caller.as_slice()), cut_caller.is_some(), None);
            let (caller_stack, is_cut, caller) =
                path.caller.and_then(|caller| places[caller]).unwrap_or(root);
            // Nothing says when an untimed function returns, so its time cannot be told from its caller's.
            let is_timed = !path.is_from_generated_code
                && functions.get(function).is_some_and(|function| function.is_timed);
            self.calls_from_generated_code += if path.is_from_generated_code { count as f64 } else { 0.0 };
            let timed = if is_timed { Some(index) } else { caller };
            places.push(
                functions
                    .locate(function, interner)
                    .map(|location| (interner.push(caller_stack, &[location]), is_cut, timed)),
            );
            sums[index].count = count;
            if let Some(location) = functions.locate(function, interner) {
                let total = self.counts.entry((thread, interner.push(EMPTY_STACK, &[location]))).or_default();
                *total = total.saturating_add(count);
            }
            if is_timed {
                (sums[index].total, sums[index].total_blocked) =
                    (path.total as f64, path.total_blocked as f64);
                sums[index].probes = count as f64 * costs.inner as f64;
            }
            if let Some(sum) = timed.map(|timed| &mut sums[timed]) {
                (sum.own, sum.own_blocked) =
                    (sum.own + path.own as f64, sum.own_blocked + path.own_blocked as f64);
            }
            if let Some(caller) = caller {
                sums[caller].probes += count as f64 * costs.outer as f64;
            }
        }
        for ((stack, is_cut, _), part) in
            places.into_iter().zip(&sums).filter_map(|(place, part)| Some((place?, part)))
        {
            let sum = self.paths.entry((thread, stack, is_cut)).or_default();
            *sum = Sum {
                count: sum.count.saturating_add(part.count),
                own: sum.own + part.own,
                own_blocked: sum.own_blocked + part.own_blocked,
                total: sum.total + part.total,
                total_blocked: sum.total_blocked + part.total_blocked,
                probes: sum.probes + part.probes,
            };
        }
        let calls: f64 = sums.iter().map(|sum| sum.count as f64).sum();
        self.longest_delay = self
            .longest_delay
            .max(calls * (costs.inner as f64 + costs.outer as f64) + lane.housekeeping as f64);
        self.probes += sums.iter().map(|sum| sum.probes).sum::<f64>();
        self.running += lane.clock as f64 - lane.blocked as f64;
        self.preempted += lane.preempted as f64;
    }

    /// What is below 0 becomes 0.
    fn ns(&self, ticks: f64) -> u64 {
        (ticks / self.ticks_per_ns).round() as u64
    }

    pub fn longest_delay_ns(&self) -> u64 {
        self.ns(self.longest_delay)
    }

    pub fn write(
        &self,
        (functions, left_alone): (Functions, Vec<LeftAlone>),
        arena: &Arena,
        wall_ns: u64,
        store: &Store,
    ) {
        let batch = &mut *store.pending();
        // A thread's open calls are one stack to the probes, so after a switch they mix those of several coroutines.
        let has_only_counts = arena.has_switched_stacks();
        let bare = self
            .counts
            .iter()
            .map(|(&(thread, stack), &count)| ((thread, stack, true), Sum { count, ..Sum::default() }));
        let paths: Vec<_> =
            if has_only_counts { bare.collect() } else { self.paths.clone().into_iter().collect() };
        for ((thread, stack, truncated), sum) in paths {
            let (self_ns, wait_ns) = (self.ns(sum.own.max(sum.own_blocked)), self.ns(sum.own_blocked));
            // A recursive call has time of its own and no total.
            let total_ns = if sum.total == 0.0 { 0 } else { self.ns(sum.total).max(self_ns) };
            let (total_wait_ns, probe_ns) = (self.ns(sum.total_blocked).min(total_ns), self.ns(sum.probes));
            batch.facts.call_paths.push(CallPath {
                thread,
                stack,
                count: sum.count,
                self_ns,
                total_ns,
                wait_ns,
                total_wait_ns,
                probe_ns,
                truncated,
            });
            let sample = Sample {
                time_ns: 0,
                weight_ns: self_ns - wait_ns,
                thread,
                stack,
                cpu: 0,
                mode: SampleMode::User,
                truncated,
                inferred: false,
            };
            batch.samples.extend(Some(sample).filter(|sample| sample.weight_ns > 0));
            let wait = || Wait {
                thread,
                end_ns: wall_ns,
                waited_ns: wait_ns,
                stack,
                truncated,
                awaited: whyslow_profile::Awaited::Other.into(),
                reason: WAIT_REASON.into(),
                ..Wait::default()
            };
            batch.facts.waits.extend((wait_ns > 0).then(wait));
        }
        let times = functions.located().map(|(number, function, location)| {
            let lengths = self.lengths.get(&number).filter(|_| function.is_timed && !has_only_counts);
            let (median_ns, slowest_ns) =
                lengths.map(|calls| (self.ns(calls.median()), self.ns(calls.slowest as f64))).unzip();
            // Nothing is known of what a module that came later calls.
            let may_miss_calls = function.may_miss_calls || function.is_import && arena.has_late_modules();
            CallTimes { location, median_ns, slowest_ns, may_miss_calls }
        });
        let cost_ns = (arena.costs().inner as f64 + arena.costs().outer as f64) / self.ticks_per_ns;
        batch.facts.probes =
            Some(Probes { cost_ns, functions: functions.count() as u64, left_alone, times: times.collect() });
        batch.facts.warnings.extend(self.warnings(arena));
    }

    fn warnings(&self, arena: &Arena) -> impl Iterator<Item = String> {
        let preempted_ms = self.ns(self.preempted) / 1_000_000;
        let is_preempted = preempted_ms >= 10 && self.preempted > NOTABLE_PREEMPTION * self.running;
        let is_cut = self.paths.keys().any(|(_, _, is_cut)| *is_cut);
        let is_swamped = self.ns(self.probes) >= NOTABLE_PROBES_NS && self.probes > self.running;
        [
            is_swamped.then(|| "The probes took longer than the program, so totals can be several times too high or low. --skip the most called functions for better times; the counts are not affected.".into()),
            arena.ran_out_of_memory().then(|| "The probes ran out of memory, so some calls are not counted. Choose fewer functions.".into()),
            arena.ran_out_of_thunks().then(|| "There were too many call sites, so some calls are timed until the next one. Choose fewer functions.".into()),
            (self.calls_from_generated_code > 0.0).then(|| format!("{} calls from generated code are counted and not timed, so their time is their callers'.", self.calls_from_generated_code)),
            arena.has_switched_stacks().then(|| "The program switches stacks, as coroutines do, so only its counts are known. Sample it with `whyslow CMD` for callers and times.".into()),
            is_cut.then(|| "There were more call paths than --max-paths, so later ones keep only their nearest caller. The counts of functions and pairs are still exact.".into()),
            is_preempted.then(|| format!("Threads waited {preempted_ms} ms for a free CPU, which is left out of their functions' times.")),
        ]
        .into_iter()
        .flatten()
    }
}
