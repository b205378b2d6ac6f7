//! The top of the top-down tree for any part of a program, from the formulas that the recorder kept.

use whyslow_pmu::formula::{self, Expr};
use whyslow_profile::Profile;

use crate::EventCount;

/// With fewer samples of every event, a share could be off by a third of itself.
const FEWEST_SAMPLES: u64 = 40;
/// Shares that are further from making up a whole come from counts that do not belong together.
const MOST_MISMATCH: f64 = 0.25;

pub(super) struct Formulas<'a> {
    nodes: Vec<(&'a str, Expr)>,
    /// The terms whose events work, and took no sample.
    quiet: Vec<u32>,
}

impl<'a> Formulas<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let parsed = profile
            .metrics
            .iter()
            .map(|metric| Some((metric.name.as_str(), formula::parse(&metric.formula).ok()?)));
        Self {
            nodes: parsed.collect::<Option<_>>().unwrap_or_default(),
            quiet: profile
                .events
                .iter()
                .filter(|event| event.is_quiet)
                .filter_map(|event| event.term)
                .collect(),
        }
    }

    /// Empty if they cannot be had. An event that took no sample in the whole run is not among `counts`, so a dead
    /// counter gives no tree, rather than one with no stalls.
    pub fn shares(&self, counts: &[EventCount]) -> Vec<(&'a str, f64)> {
        if !counts.iter().any(|count| count.event.term.is_some() && count.samples >= FEWEST_SAMPLES) {
            return Vec::new();
        }
        let count_of = |name: &str| {
            let term = name.strip_prefix('e')?.parse().ok()?;
            let sampled = counts.iter().find(|count| count.event.term == Some(term));
            sampled.map(|count| count.count).or(self.quiet.contains(&term).then_some(0.0))
        };
        let share = |(name, formula): &(&'a str, Expr)| {
            Some((*name, formula.judge(&count_of).filter(|share| share.is_finite())?.max(0.0)))
        };
        let shares: Vec<_> = self.nodes.iter().map(share).collect::<Option<_>>().unwrap_or_default();
        let whole: f64 = shares.iter().map(|(_, share)| share).sum();
        shares
            .into_iter()
            .filter(|_| (whole - 1.0).abs() <= MOST_MISMATCH)
            .map(|(name, share)| (name, share / whole))
            .collect()
    }
}

#[test]
fn shares_need_enough_samples_of_counters_that_work() {
    use whyslow_profile::{Event, Metric};
    let metric = |(name, formula): (&str, &str)| Metric { name: name.into(), formula: formula.into() };
    let metrics = [("backend_bound", "e1 / ((4) * e0)"), ("retiring", "e2 / ((4) * e0)")].map(metric).into();
    let profile = Profile { metrics, ..Profile::default() };
    let events = [0, 1, 2].map(|term| Event { term: Some(term), ..Event::default() });
    let shares = |counts: &[f64], samples: u64| {
        let counts: Vec<_> = events
            .iter()
            .zip(counts)
            .map(|(event, &count)| EventCount { event, count, samples, share: 0.0 })
            .collect();
        Formulas::new(&profile).shares(&counts)
    };
    assert_eq!(shares(&[100.0, 300.0, 100.0], 100), [("backend_bound", 0.75), ("retiring", 0.25)]);
    assert_eq!(
        [shares(&[100.0, 300.0, 100.0], 10), shares(&[100.0, 300.0], 100), shares(&[100.0, 30.0, 10.0], 100)],
        [[]; 3]
    );
}
