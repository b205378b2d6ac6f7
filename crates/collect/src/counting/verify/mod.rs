//! Runs loops whose counts are known, to see which events can be trusted.

mod samples;

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

pub use samples::{KnownLoop, LoopRun, of_branch_records, of_loads, of_plain_run};
use whyslow_pmu::{Label, Request, Run, Times, Vetter};
use whyslow_sys::clock;
use whyslow_sys::counting::CounterTarget;
use whyslow_sys::known_work::{self, Maze};

use super::access::{Access, Manner};
use super::counters::Counters;
use super::{IDLE, Job, Target, totals};

const ROUNDS: NonZeroU64 = NonZeroU64::new(2_000_000).unwrap();
/// 16,384 pages: more than any TLB holds.
const MAZE_ORDER: u32 = 14;

#[derive(Clone, Debug)]
pub struct Check {
    pub event: &'static str,
    /// What was run, and what the figures are of.
    pub test: &'static str,
    pub expected: RangeInclusive<f64>,
    /// Or why it was not measured.
    pub found: Result<f64, String>,
}

impl Check {
    pub fn new(
        event: &'static str,
        test: &'static str,
        expected: RangeInclusive<f64>,
        found: Result<f64, String>,
    ) -> Self {
        Self { event, test, expected, found }
    }

    pub fn passes(&self) -> bool {
        self.found.as_ref().is_ok_and(|found| self.expected.contains(found))
    }
}

/// Of counting, on our own thread.
pub fn checks(access: &Access) -> std::io::Result<Vec<Check>> {
    let maze = Maze::of_pages(MAZE_ORDER)?;
    let (add, flip, walk) =
        (|| known_work::add(ROUNDS), || _ = known_work::flip_coins(ROUNDS), || _ = maze.walk(ROUNDS));
    let per_round = |event, test, expected, work: &dyn Fn()| Check {
        found: total(access, event, work).map(|count| count / ROUNDS.get() as f64),
        event,
        test,
        expected,
    };
    // Without a tree, such a check has no subject. The loop is repeated so that every group gets many turns.
    let share = |event, test, expected, work: &dyn Fn()| {
        let run =
            measure(access, &Request { level: 1, ..Request::default() }, &|| (0..10).for_each(|_| work()))?;
        let nodes =
            run.figures.into_iter().filter(|figure| whyslow_pmu::catalog::plain_name(&figure.name) == event);
        let found = nodes.map(|node| node.value).reduce(Result::or)?;
        Some(Check { event, test, expected, found })
    };
    let cpu_ns = std::cell::Cell::new(0);
    let timed = || {
        let start_ns = clock::own_cpu_ns();
        (0..10).for_each(|_| add());
        cpu_ns.set(clock::own_cpu_ns() - start_ns);
    };
    let clock = total(access, "task-clock", &timed).map(|ms| ms * 1e6 / cpu_ns.get() as f64);
    let faults = total(access, "page-faults", &|| drop(Maze::of_pages(MAZE_ORDER)))
        .map(|faults| faults / f64::from(1 << MAZE_ORDER));
    let crowd = ["instructions"; 16].join(",");
    let multiplexed = total(access, &crowd, &|| (0..100).for_each(|_| add()))
        .map(|count| count / 1600.0 / ROUNDS.get() as f64);
    let mut checks = vec![
        Check {
            event: "task-clock",
            test: "times the thread's own clock",
            expected: 0.9..=1.5,
            found: clock,
        },
        Check { event: "page-faults", test: "for each fresh page", expected: 0.99..=1.01, found: faults },
        per_round("instructions", "for each round of 4 instructions", 3.99..=4.01, &add),
        per_round("cycles", "for each two dependent additions", 3.0..=14.0, &add),
        per_round("branches", "for each round of 1 branch", 0.99..=1.01, &add),
        per_round("branch-misses", "for each random branch", 0.4..=0.7, &flip),
        Check::new("multiplexing", "instructions a round, from 16 that take turns", 3.8..=4.2, multiplexed),
        per_round("L1-dcache-loads", "for each load", 0.95..=4.0, &walk),
        per_round("L1-dcache-load-misses", "for each load that misses", 0.8..=4.0, &walk),
        per_round("dTLB-load-misses", "for each load from another page", 0.5..=2.5, &walk),
    ];
    checks.extend(share("backend_bound", "% in a chain of missing loads", 60.0..=100.0, &walk));
    checks.extend(share("bad_speculation", "% on random branches", 10.0..=95.0, &flip));
    Ok(checks)
}

/// On every type of core that the loop ran on.
fn total(access: &Access, event: &str, work: &dyn Fn()) -> Result<f64, String> {
    let run = measure(access, &Request { events: vec![event.into()], ..Request::default() }, work)
        .ok_or("there is no such event here")?;
    let values = run.counts.into_iter().map(|count| count.value).filter(|value| *value != Err(IDLE.into()));
    values.reduce(|sum, value| Ok(sum? + value?)).unwrap_or(Err(IDLE.into()))
}

fn measure(access: &Access, request: &Request, work: &dyn Fn()) -> Option<Run> {
    let plan = access.plan(request, &Job::new(Target::Command, Vec::new())).ok()?;
    let mut counters = Counters::new(plan.groups.iter().cloned().enumerate());
    counters.cover(access, None, CounterTarget::Thread(0), Manner::default());
    counters.enable();
    work();
    totals::runs(&plan, &mut Vetter::default(), counters.take(), &Label::default(), Times::default()).pop()
}
