//! What the slowest instances of a region did that the typical one did not.

use std::collections::BTreeMap;

use whyslow_profile::RegionInstance;

use crate::{Selection, kernel};

/// A difference is shown if it is this much of the gap between the slow and the typical,
const LEAST_SHARE: f64 = 0.05;
/// and rests on this many samples or waits.
const FEWEST_SIGHTINGS: u64 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Tail<'a> {
    /// The slowest 1%.
    pub instances: u64,
    /// Their mean length, and that of the middle half.
    pub slow_ns: f64,
    pub typical_ns: f64,
    /// Where the extra time went, most first. Empty if too few samples fell in them.
    pub rows: Vec<TailRow<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TailRow<'a> {
    /// The user's function.
    pub function: Option<&'a str>,
    pub doing: String,
    /// In one instance, on average.
    pub slow_ns: f64,
    pub typical_ns: f64,
}

/// `timed` is sorted by length. `None` if 1% of it is less than an instance.
pub(super) fn tail<'a>(selection: &Selection<'a>, timed: &[(u64, &RegionInstance)]) -> Option<Tail<'a>> {
    let slow = Some(&timed[timed.len() - timed.len() / 100..]).filter(|slow| !slow.is_empty())?;
    let typical = &timed[timed.len() / 4..timed.len() * 3 / 4];
    let mean = |group: &[(u64, &RegionInstance)]| {
        group.iter().map(|(ns, _)| *ns as f64).sum::<f64>() / group.len() as f64
    };
    let (slow_ns, typical_ns) = (mean(slow), mean(typical));
    let usual = uses(selection, typical);
    let row = |(key, (ns, sightings)): (Use<'a>, (f64, u64))| {
        let usual_ns = usual.get(&key).map_or(0.0, |(ns, _)| *ns);
        (sightings >= FEWEST_SIGHTINGS && ns - usual_ns > LEAST_SHARE * (slow_ns - typical_ns))
            .then_some(TailRow { function: key.0, doing: key.1, slow_ns: ns, typical_ns: usual_ns })
    };
    let mut rows: Vec<_> = uses(selection, slow).into_iter().filter_map(row).collect();
    rows.sort_by(|a, b| (b.slow_ns - b.typical_ns).total_cmp(&(a.slow_ns - a.typical_ns)));
    Some(Tail { instances: slow.len() as u64, slow_ns, typical_ns, rows })
}

type Use<'a> = (Option<&'a str>, String);

/// The time that each use takes in an average instance of `group`, and how often it was seen.
fn uses<'a>(selection: &Selection<'a>, group: &[(u64, &RegionInstance)]) -> BTreeMap<Use<'a>, (f64, u64)> {
    let windows = selection.windows.within(group.iter().map(|(_, instance)| *instance));
    let inside = selection.with_windows(selection.filter.clone().into_owned(), windows);
    let function = |stack| inside.blamed_place(inside.locations(stack)).map(|place| place.function);
    let mut uses = BTreeMap::<Use, (f64, u64)>::new();
    let mut add = |key, ns: u64| {
        let (all_ns, sightings) = uses.entry(key).or_default();
        (*all_ns, *sightings) = (*all_ns + ns as f64 / group.len() as f64, *sightings + 1);
    };
    for sample in inside.samples.iter().filter(|sample| !sample.inferred && inside.weighs_time()) {
        let library = inside.compiled(sample.stack).take_while(|function| inside.is_system(*function)).last();
        let doing = match (kernel::entry_of(&inside, sample.stack), library) {
            (Some(entry), _) => format!("in the kernel: {}", entry.name()),
            (None, Some(library)) => format!("in {}", inside.function(library).name),
            (None, None) => "running".into(),
        };
        add((function(sample.stack), doing), sample.weight_ns);
    }
    inside
        .waits()
        .for_each(|(wait, ns)| add((function(wait.stack), format!("waiting for {}", wait.reason)), ns));
    uses
}
