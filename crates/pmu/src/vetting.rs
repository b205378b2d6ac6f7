//! Refuses counts that cannot be believed.
//!
//! Hypervisors and emulators let events open that they never count. A 0 is therefore believed only from an event that
//! may well not happen, and only if the PMU has shown that it counts more than cycles and instructions.

use std::collections::BTreeSet;

use crate::{Count, Counter, Mode};

/// The first cannot exceed the second by more than this factor.
const LIMITS: [(&str, &str, f64); 3] =
    [("branch-misses", "branches", 1.0), ("branches", "instructions", 1.0), ("instructions", "cycles", 20.0)];
/// For counts that were taken at different moments, or that include the wrong path.
const SLACK: f64 = 1.25;
const FASTEST_CLOCK_HZ: f64 = 10e9;
/// Below this, what it takes to start and stop a counter matters.
const FEW: f64 = 1e5;

/// Remembers what has counted, so that a quiet interval or an idle CPU may read 0.
#[derive(Default)]
pub struct Vetter {
    alive: BTreeSet<String>,
    proven_pmus: BTreeSet<String>,
}

impl Vetter {
    pub fn learn(&mut self, counts: &[Count]) {
        for count in counts.iter().filter(|count| count.value.as_ref().is_ok_and(|value| *value > 0.0)) {
            self.alive.insert(count.event.identity.clone());
            if !matches!(count.event.generic_name, Some("cycles" | "instructions" | "ref-cycles")) {
                self.proven_pmus.insert(count.event.pmu.clone());
            }
        }
    }

    /// Call `learn` first, on these counts and on their like.
    pub fn vet(&self, counts: &mut [Count]) {
        let is_silent = |count: &Count| count.value == Ok(0.0) && !self.alive.contains(&count.event.identity);
        let must_count =
            |count: &Count| count.event.always_happens && count.event.attr.mode() != Mode::Kernel;
        let dead = counts.iter().filter(|count| is_silent(count) && must_count(count));
        let broken_pmus: BTreeSet<_> = dead.map(|count| count.event.pmu.clone()).collect();
        for count in counts.iter_mut().filter(|count| is_silent(count)) {
            let event = &count.event;
            let why = match event.counter {
                Counter::Kernel if event.needs_kernel_mode() => {
                    "it happens in the kernel, and only user code was counted"
                }
                Counter::Kernel => continue,
                _ if must_count(count) => {
                    "it read 0, which no program does, so this machine does not really count it"
                }
                _ if broken_pmus.contains(&event.pmu) => {
                    "it read 0, as did events that this machine does not really count"
                }
                _ if !self.proven_pmus.contains(&event.pmu) => {
                    "it read 0, and no other event shows that such counters work here"
                }
                _ => continue,
            };
            count.value = Err(why.into());
        }
        refuse_contradictions(counts);
    }
}

fn refuse_contradictions(counts: &mut [Count]) {
    let mut refusals = Vec::new();
    let measured = || {
        counts
            .iter()
            .enumerate()
            .filter_map(|(index, count)| Some((index, count, *count.value.as_ref().ok()?)))
    };
    for (index, count, value) in measured().filter(|(.., value)| *value > FEW) {
        let (name, event) = (count.event.generic_name, &count.event);
        if name == Some("cycles") && count.seconds.is_some_and(|seconds| value > seconds * FASTEST_CLOCK_HZ) {
            refusals
                .push((index, "that many cycles in that time would take a clock above 10 GHz".to_owned()));
        }
        let Some((part, whole, factor)) = LIMITS.iter().find(|(part, ..)| Some(*part) == name) else {
            continue;
        };
        let alike = measured().filter(|(_, other, _)| {
            other.event.pmu == event.pmu && other.event.attr.mode() == event.attr.mode()
        });
        for (other, _, limit) in alike.filter(|(_, other, _)| other.event.generic_name == Some(whole)) {
            if value > limit * factor * SLACK {
                let why = format!("{value:.0} {part} and {limit:.0} {whole} cannot both be true");
                refusals.extend([(index, why.clone()), (other, why)]);
            }
        }
    }
    for (index, why) in refusals {
        counts[index].value = Err(why);
    }
}
