//! The exact call graph: each function's calls and times, who calls whom, and the critical path.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{CallPath, EMPTY_STACK, FunctionId, LocationId, Probes, StackId};

use crate::{Error, Selection, SourcePosition};

/// Each list but the critical path is largest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls<'a> {
    pub probes: &'a Probes,
    pub count: u64,
    /// By their own time.
    pub functions: Vec<CallRow<'a>>,
    pub pairs: Vec<CallPair<'a>>,
    /// From the outermost caller, always into the callee that takes the most time.
    pub critical_path: Vec<CallStep<'a>>,
    /// The name, the module and the reason.
    pub left_alone: Vec<[&'a str; 3]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallRow<'a> {
    pub id: FunctionId,
    pub name: &'a str,
    pub module: &'a str,
    pub position: Option<SourcePosition<'a>>,
    pub count: u64,
    /// `None` if it reads its return address, so that its time is in its caller's.
    pub times: Option<FunctionTimes>,
    /// Calls from inside libraries, or through a pointer to it, are not counted.
    pub may_miss_calls: bool,
}

/// Wall time, summed over threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FunctionTimes {
    pub self_ns: u64,
    pub total_ns: u64,
    /// The parts of those two that were spent off the CPU.
    pub wait_ns: u64,
    pub total_wait_ns: u64,
    /// Of a single call, with its callees. They are kept for all threads together.
    pub median_ns: Option<u64>,
    pub slowest_ns: Option<u64>,
    /// Its own time is within what the probes' cost may be wrong by.
    pub is_too_short: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallPair<'a> {
    /// `None` if no probed function was under way.
    pub caller: Option<(FunctionId, &'a str)>,
    pub callee: (FunctionId, &'a str),
    pub count: u64,
    /// A recursive call adds nothing.
    pub total_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallStep<'a> {
    pub name: &'a str,
    /// These are of the calls along this path only.
    pub count: u64,
    pub self_ns: u64,
    pub total_ns: u64,
}

/// The probes' cost is known to about this part of itself, as it changes with the code around them.
const PROBE_UNCERTAINTY: f64 = 0.75;
/// The critical path ends before a callee with less than one part in this many of the time that it starts with.
const LEAST_STEP_RATIO: u64 = 20;

fn add(sum: &mut CallPath, path: &CallPath) {
    for (sum, part) in [
        (&mut sum.count, path.count),
        (&mut sum.self_ns, path.self_ns),
        (&mut sum.total_ns, path.total_ns),
        (&mut sum.wait_ns, path.wait_ns),
        (&mut sum.total_wait_ns, path.total_wait_ns),
        (&mut sum.probe_ns, path.probe_ns),
    ] {
        *sum = sum.saturating_add(part);
    }
}

/// `None` unless the profile is from `whyslow calls`.
pub(crate) fn calls<'a>(selection: &Selection<'a>) -> Option<Calls<'a>> {
    let profile = selection.profile;
    let probes = profile.probes.as_ref()?;
    let paths = || profile.call_paths.iter().filter(|path| selection.has_thread(path.thread));
    let named = |location: LocationId| {
        let id = selection.function_at(location);
        (id, selection.function(id).name.as_str())
    };
    let (mut by_function, mut by_pair) = (BTreeMap::<_, CallPath>::new(), BTreeMap::<_, CallPath>::new());
    for path in paths() {
        let mut locations = profile.stack(path.stack);
        if let Some(callee) = locations.next().filter(|callee| selection.has_location(*callee)) {
            add(by_function.entry(callee).or_default(), path);
            add(by_pair.entry((locations.next(), callee)).or_default(), path);
        }
    }
    let singles: FxHashMap<_, _> = probes.times.iter().map(|times| (times.location, times)).collect();
    let has_all_threads = selection.filter.threads.is_empty() && selection.filter.processes.is_empty();
    let row = |(location, sum): (LocationId, CallPath)| {
        let ((id, name), single) = (named(location), singles.get(&location));
        let times = single.filter(|single| single.median_ns.is_some()).map(|single| FunctionTimes {
            self_ns: sum.self_ns,
            total_ns: sum.total_ns,
            wait_ns: sum.wait_ns,
            total_wait_ns: sum.total_wait_ns,
            median_ns: single.median_ns.filter(|_| has_all_threads),
            slowest_ns: single.slowest_ns.filter(|_| has_all_threads),
            is_too_short: (sum.self_ns as f64) < sum.probe_ns as f64 * PROBE_UNCERTAINTY,
        });
        CallRow {
            id,
            name,
            module: selection.module_name(id),
            position: profile.frames[location as usize].last().and_then(|frame| selection.position(frame)),
            count: sum.count,
            times,
            may_miss_calls: single.is_some_and(|single| single.may_miss_calls),
        }
    };
    let mut functions: Vec<_> = by_function.into_iter().map(row).collect();
    functions.sort_by_key(|row| std::cmp::Reverse((row.times.map(|times| times.self_ns), row.count)));
    let pair = |((caller, callee), sum): ((Option<LocationId>, LocationId), CallPath)| CallPair {
        caller: caller.map(named),
        callee: named(callee),
        count: sum.count,
        total_ns: sum.total_ns,
    };
    let mut pairs: Vec<_> = by_pair.into_iter().filter(|(_, sum)| sum.count > 0).map(pair).collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse((pair.total_ns, pair.count)));
    let left_alone = probes
        .left_alone
        .iter()
        .map(|left| [&*left.name, &profile.modules[left.module as usize].name, &left.reason]);
    Some(Calls {
        probes,
        count: functions.iter().fold(0, |sum, row| sum.saturating_add(row.count)),
        functions,
        pairs,
        critical_path: critical_path(selection, paths().filter(|path| !path.truncated)),
        left_alone: left_alone.collect(),
    })
}

/// It follows time on a CPU as well as off it, but never starts in a thread that only waits for the others.
fn critical_path<'a>(
    selection: &Selection<'a>,
    paths: impl Iterator<Item = &'a CallPath> + Clone,
) -> Vec<CallStep<'a>> {
    let profile = selection.profile;
    let mut cpu_ns = vec![0.0; profile.threads.len()];
    paths
        .clone()
        .for_each(|path| cpu_ns[path.thread as usize] += path.self_ns.saturating_sub(path.wait_ns) as f64);
    let least_ns = cpu_ns.iter().copied().fold(0.0, f64::max) / 10.0;
    let mut by_stack = vec![CallPath::default(); profile.stacks.len() + 1];
    paths
        .filter(|path| cpu_ns[path.thread as usize] >= least_ns)
        .for_each(|path| add(&mut by_stack[path.stack as usize], path));
    // For each stack, the time in it and below it, and its costliest callee. Callers come before their callees.
    let mut below: Vec<_> = by_stack.iter().map(|path| (path.self_ns, EMPTY_STACK)).collect();
    for (index, node) in profile.stacks.iter().enumerate().rev() {
        let (ns, (caller_ns, costliest)) = (below[index + 1].0, below[node.caller as usize]);
        let is_costlier = ns > 0 && (costliest == EMPTY_STACK || ns > below[costliest as usize].0);
        below[node.caller as usize] =
            (caller_ns.saturating_add(ns), if is_costlier { index as StackId + 1 } else { costliest });
    }
    // It ends in a function whose callees are all small beside its own time.
    let next = |stack: &StackId| {
        Some(below[*stack as usize].1).filter(|callee| {
            *callee != EMPTY_STACK && below[*callee as usize].0 * 4 >= by_stack[*stack as usize].self_ns
        })
    };
    let least_ns = below[below[EMPTY_STACK as usize].1 as usize].0 / LEAST_STEP_RATIO;
    let step = |stack: StackId| CallStep {
        name: &selection.function(selection.function_at(profile.stacks[stack as usize - 1].location)).name,
        count: by_stack[stack as usize].count,
        self_ns: by_stack[stack as usize].self_ns,
        total_ns: below[stack as usize].0,
    };
    std::iter::successors(next(&EMPTY_STACK), next)
        .take_while(|stack| below[*stack as usize].0 >= least_ns)
        .map(step)
        .collect()
}

impl<'a> Calls<'a> {
    /// The pairs in which the function that a user means by `name` is the callee, or else the caller.
    pub fn pairs_of(
        &self,
        selection: &Selection,
        name: &str,
        is_callee: bool,
    ) -> Result<Vec<&CallPair<'a>>, Error> {
        let ids = selection.find_functions(name)?;
        let end =
            |pair: &CallPair| if is_callee { Some(pair.callee.0) } else { pair.caller.map(|(id, _)| id) };
        Ok(self.pairs.iter().filter(|pair| end(pair).is_some_and(|id| ids.contains(&id))).collect())
    }
}

#[test]
fn paths_add_up_to_functions_pairs_and_a_critical_path() {
    // The stacks are main, main parse, main parse hash, main save, main save hash.
    let mut profile = crate::test_profile::profile(&[("main parse hash", 0), ("main save hash", 0)]);
    let path = |(stack, count, self_ns, total_ns)| CallPath {
        stack,
        count,
        self_ns,
        total_ns,
        probe_ns: count * 4,
        ..CallPath::default()
    };
    profile.call_paths =
        [(1, 1, 10, 900), (2, 5, 40, 340), (3, 400, 300, 300), (4, 1, 500, 550), (5, 100, 50, 50)]
            .map(path)
            .into();
    let times = |location| whyslow_profile::CallTimes { location, median_ns: Some(1), ..Default::default() };
    profile.probes = Some(Probes { times: (0..4).map(times).collect(), ..Probes::default() });
    let filter = crate::Filter::default();
    let selection = Selection::new(&profile, &filter);
    let calls = calls(&selection).unwrap();
    let rows: Vec<_> =
        calls.functions.iter().map(|row| (row.name, row.count, row.times.unwrap().is_too_short)).collect();
    assert_eq!(rows, [("save", 1, false), ("hash", 500, true), ("parse", 5, false), ("main", 1, false)]);
    let callers: Vec<_> = calls
        .pairs_of(&selection, "hash", true)
        .unwrap()
        .iter()
        .map(|pair| (pair.caller.unwrap().1, pair.count))
        .collect();
    assert_eq!(callers, [("parse", 400), ("save", 100)]);
    assert_eq!(
        calls.critical_path.iter().map(|step| (step.name, step.total_ns)).collect::<Vec<_>>(),
        [("main", 900), ("save", 550)]
    );
}
