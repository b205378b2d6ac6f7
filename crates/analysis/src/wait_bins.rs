//! Gives waits their wall time, by the rule in `wall_time`. Waits are recorded as sums over stretches of time, so the
//! rule is applied to bins, over which each wait is spread evenly.

use std::collections::BTreeMap;
use std::ops::Range;

use whyslow_profile::Wait;

use crate::weights::fraction;

const SHORTEST_BIN_NS: u64 = 100_000_000;
const MOST_BINS: u64 = 10_000;

/// Some of the threads' time, and the wall time that it was given.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Time {
    pub thread_ns: f64,
    pub wall_ns: f64,
}

/// The classes of wait, in the order in which they get the time in which no thread runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Ready,
    Lock,
    Outside,
    Other,
    Idling,
}

const CLASSES: usize = Class::Idling as usize + 1;

#[derive(Clone, Copy, Default)]
pub(crate) struct Bin {
    pub cpu_ns: f64,
    /// In which some thread ran.
    pub running_ns: f64,
    /// The part of that which goes to the threads that ran.
    pub kept: f64,
    /// In which whyslow itself kept threads from a CPU.
    pub is_disturbed: bool,
    /// By class: the threads' time, and the wall time that it gets while no thread runs, and while some do.
    waited_ns: [f64; CLASSES],
    pub idle_ns: [f64; CLASSES],
    pub held_ns: [f64; CLASSES],
}

pub(crate) struct Bins {
    pub all: Vec<Bin>,
    bin_ns: u64,
}

impl Bins {
    /// Each is a multiple of `step_ns` long.
    pub fn new(wall_ns: u64, step_ns: u64) -> Self {
        let bin_ns = (wall_ns / MOST_BINS).max(SHORTEST_BIN_NS).next_multiple_of(step_ns);
        Bins { all: vec![Bin::default(); (wall_ns / bin_ns) as usize + 1], bin_ns }
    }

    pub fn index(&self, time_ns: u64) -> usize {
        ((time_ns / self.bin_ns) as usize).min(self.all.len() - 1)
    }

    pub fn span(&self, start_ns: u64, end_ns: u64) -> Range<usize> {
        self.index(start_ns.min(end_ns))..self.index(end_ns) + 1
    }

    pub fn add_waits(&mut self, waits: &[(&Wait, f64, Class)]) {
        let mut changes = vec![[0.0; CLASSES]; self.all.len() + 1];
        for (wait, ns, class) in waits {
            let span = self.span(wait.start_ns, wait.end_ns.saturating_sub(1));
            changes[span.start][*class as usize] += ns / span.len() as f64;
            changes[span.end][*class as usize] -= ns / span.len() as f64;
        }
        let mut level = [0.0f64; CLASSES];
        for (bin, change) in self.all.iter_mut().zip(changes) {
            level = std::array::from_fn(|class| level[class] + change[class]);
            bin.waited_ns = level.map(|ns| ns.max(0.0));
        }
    }

    /// Gives out up to `left_ns` of the gaps between running threads, and returns how much that was.
    pub fn share_gaps(&mut self, classes: &[Class], left_ns: f64) -> f64 {
        let bin_ns = self.bin_ns as f64;
        let unused =
            |bin: &Bin, class: Class| (bin.waited_ns[class as usize] - bin.idle_ns[class as usize]).max(0.0);
        let waited = |bin: &Bin| classes.iter().map(|class| unused(bin, *class)).sum::<f64>();
        let filled =
            |bin: &Bin| (bin_ns - bin.running_ns - bin.idle_ns.iter().sum::<f64>()).clamp(0.0, waited(bin));
        let all_ns: f64 = self.all.iter().map(filled).sum();
        for bin in &mut self.all {
            let factor = fraction(filled(bin), waited(bin)) * fraction(left_ns, all_ns);
            classes.iter().for_each(|class| bin.idle_ns[*class as usize] += factor * unused(bin, *class));
        }
        left_ns.min(all_ns)
    }

    pub fn share_running_time(&mut self, cpus: f64) {
        for bin in &mut self.all {
            let [ready, lock] = [Class::Ready as usize, Class::Lock as usize];
            let ready_ns =
                if bin.is_disturbed { 0.0 } else { (bin.waited_ns[ready] - bin.idle_ns[ready]).max(0.0) };
            let locked_ns = bin.waited_ns[lock] * fraction(bin.running_ns, self.bin_ns as f64);
            let held_ns = (ready_ns + locked_ns).min(cpus * bin.running_ns - bin.cpu_ns).max(0.0);
            bin.kept = 1.0 - fraction(held_ns, held_ns + bin.cpu_ns);
            let given_ns = bin.running_ns * (1.0 - bin.kept);
            bin.held_ns[ready] = given_ns * fraction(ready_ns, ready_ns + locked_ns);
            bin.held_ns[lock] = given_ns * fraction(locked_ns, ready_ns + locked_ns);
        }
    }

    /// `scale` is the true running time over that of the bins.
    pub fn wall_of<'a>(&self, waits: &[(&'a Wait, f64, Class)], scale: f64) -> Vec<(&'a Wait, Time)> {
        // Before each bin, the sum of the wall time that a nanosecond of waiting got.
        let mut sums = vec![[0.0; CLASSES]];
        for bin in &self.all {
            let given = |class: usize| {
                (bin.idle_ns[class] + scale * bin.held_ns[class]) / bin.waited_ns[class].max(1.0)
            };
            sums.push(std::array::from_fn(|class| sums[sums.len() - 1][class] + given(class)));
        }
        let mut rows = BTreeMap::new();
        for &(wait, ns, class) in waits {
            let span = self.span(wait.start_ns, wait.end_ns.saturating_sub(1));
            let key = (wait.kind, wait.stack, wait.truncated, &wait.reason);
            let (_, time) = rows.entry(key).or_insert((wait, Time::default()));
            time.thread_ns += ns;
            time.wall_ns +=
                ns * (sums[span.end][class as usize] - sums[span.start][class as usize]) / span.len() as f64;
        }
        rows.into_values().collect()
    }
}
