//! Sampled memory accesses, and sums of them.

use std::collections::BTreeMap;

use whyslow_profile::{EventSample, LocationId, MemoryAccess};

use crate::Selection;

/// One sampled access.
#[derive(Clone, Copy)]
pub(crate) struct AccessSample<'a> {
    pub sample: &'a EventSample,
    pub access: &'a MemoryAccess,
    pub location: LocationId,
}

impl AccessSample<'_> {
    /// The cycles of all the accesses that it stands for.
    pub fn latency(&self) -> f64 {
        self.sample.count as f64 * f64::from(self.access.latency_cycles.unwrap_or(0))
    }
}

pub(super) fn count(seen: &[AccessSample], test: impl Fn(&MemoryAccess) -> bool) -> f64 {
    seen.iter().filter(|seen| test(seen.access)).map(|seen| seen.sample.count as f64).sum::<f64>().abs()
}

pub(super) fn total_latency(seen: &[AccessSample]) -> f64 {
    seen.iter().map(AccessSample::latency).sum::<f64>().abs()
}

pub(super) fn mean_latency(seen: &[AccessSample]) -> Option<f64> {
    let timed = count(seen, |access| access.latency_cycles.is_some());
    (timed > 0.0).then(|| total_latency(seen) / timed)
}

pub(super) fn grouped<'a, K: Ord>(
    seen: &[AccessSample<'a>],
    key: impl Fn(&AccessSample<'a>) -> Option<K>,
) -> BTreeMap<K, Vec<AccessSample<'a>>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    seen.iter()
        .filter_map(|seen| Some((key(seen)?, *seen)))
        .for_each(|(key, seen)| groups.entry(key).or_default().push(seen));
    groups
}

pub(super) fn seen((sample, location): (&EventSample, LocationId)) -> Option<AccessSample<'_>> {
    Some(AccessSample { sample, access: sample.access()?, location })
}

/// The sampled accesses of the selected threads and times, whatever their code.
pub(crate) fn accesses<'a>(selection: &Selection<'a>) -> impl Iterator<Item = AccessSample<'a>> {
    selection.detailed_samples().filter_map(|sample| seen((sample, selection.leaf(sample)?)))
}
