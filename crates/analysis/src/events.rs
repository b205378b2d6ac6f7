//! What the sampled events of a profile stand for, and their samples added up by instruction.

use rustc_hash::FxHashMap;
use whyslow_profile::{Event, EventId, EventRole, EventSample, LocationId, Profile, Skid};

use crate::{Error, FEW_SAMPLES, Filter};

/// An event that had a counter for less of the time says too little about the rest to be scaled up.
const LEAST_COVERAGE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq)]
pub struct EventCount<'a> {
    pub event: &'a Event,
    /// Scaled up for the time in which it had no counter.
    pub count: f64,
    pub samples: u64,
    /// Of the event's count in the selection.
    pub share: f64,
}

/// The event that a user means by `name`: by its whole name, or that without its modifiers, or any part.
pub fn find_event(profile: &Profile, name: &str) -> Result<EventId, Error> {
    let wanted = name.to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &|name| name.split([':', '/', ',']).any(|part| part == wanted), &|name| {
            name.contains(&wanted)
        }];
    let found =
        tests.iter().find_map(|test| profile.events.iter().find(|event| test(&event.name.to_lowercase())));
    found.map(|event| event.id).ok_or_else(|| {
        let names: Vec<_> = profile.events.iter().map(|event| event.name.as_str()).collect();
        Error::NoSuchEvent(
            name.into(),
            if names.is_empty() { "only the timer's samples".into() } else { names.join(", ") },
        )
    })
}

/// What makes up for the time in which an event had no counter.
pub(crate) fn scale_of(event: &Event) -> f64 {
    1.0 / event.coverage.filter(|coverage| (LEAST_COVERAGE..1.0).contains(coverage)).unwrap_or(1.0)
}

pub(crate) fn tells_time(event: &Event) -> bool {
    matches!(event.role(), EventRole::Clock | EventRole::Cycles)
}

/// The event that shares are of: the one asked for, else the timer (`None`), else the first that is like time,
/// else the first with enough `samples`, which are by event.
pub(crate) fn primary_event<'a>(profile: &'a Profile, filter: &Filter, samples: &[u64]) -> Option<&'a Event> {
    if let Some(event) = filter.event {
        return profile.events.get(event as usize);
    } else if profile.samples.iter().any(|sample| !sample.inferred) {
        return None;
    }
    let named = || profile.events.iter().filter(|event| !event.is_automatic);
    let most = named().map(|event| samples[event.id as usize]).max()?;
    let has = |least: u64| move |event: &&Event| samples[event.id as usize] >= least;
    named()
        .filter(|event| tells_time(event))
        .find(has(1))
        .or_else(|| named().find(has(most.min(FEW_SAMPLES))))
}

/// The samples of one event at one instruction. Most questions need no more.
pub(crate) struct Pool {
    pub event: EventId,
    pub leaf: LocationId,
    pub skid: Skid,
    pub count: u64,
    pub samples: u64,
    pub has_accesses: bool,
    pub has_branches: bool,
}

pub(crate) fn pools<'a>(samples: impl Iterator<Item = (&'a EventSample, LocationId)>) -> Vec<Pool> {
    let mut pools = FxHashMap::default();
    for (sample, leaf) in samples {
        let (event, skid) = (sample.event, sample.skid);
        let empty =
            Pool { event, leaf, skid, count: 0, samples: 0, has_accesses: false, has_branches: false };
        let pool = pools.entry((event, leaf, skid as u8)).or_insert(empty);
        (pool.count, pool.samples) =
            (pool.count.saturating_add(sample.count), pool.samples + u64::from(sample.samples));
        pool.has_accesses |= sample.access().is_some();
        pool.has_branches |= !sample.branches().is_empty();
    }
    pools.into_values().collect()
}
