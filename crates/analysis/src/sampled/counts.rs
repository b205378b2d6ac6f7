//! Each event's count for any part of a program, and the ratios between them.
//!
//! A count is the sum of the periods of the event's own samples in that part. A ratio of two counts thus has the
//! sampling error of both, and is left out where either has few samples.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Event, EventId, EventRole, EventSample, LocationId, Sample, Skid};

use super::RecordedTotals;
use super::top_down::Formulas;
use crate::counted::is_called;
use crate::events::{EventCount, Pool, scale_of};
use crate::{Breakdown, Ratio, Selection};

/// With fewer samples, a count could be off by half.
const FEWEST_FOR_RATIO: u64 = 16;
/// Name, part and whole.
const RATIOS: [(&str, EventRole, EventRole); 4] = [
    ("IPC", EventRole::Instructions, EventRole::Cycles),
    ("mispredict rate", EventRole::BranchMisses, EventRole::Branches),
    ("cache miss rate", EventRole::CacheMisses, EventRole::CacheReferences),
    ("L1 miss rate", EventRole::L1LoadMisses, EventRole::L1Loads),
];

/// The events of the selection as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Events<'a> {
    /// In the order of `EventFigures::counts`.
    pub rows: Vec<EventRow<'a>>,
    pub totals: EventFigures<'a>,
    pub branch_records: Option<RecordedTotals>,
    pub timer_samples: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventRow<'a> {
    pub event: &'a Event,
    /// That of most of its samples.
    pub skid: Skid,
    pub has_accesses: bool,
    pub has_branches: bool,
}

/// Every list of one report has the same entries in the same order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventFigures<'a> {
    pub counts: Vec<EventCount<'a>>,
    pub ratios: Vec<EventRatio>,
    /// Each node of level 1 of the top-down tree, and its share. Empty if they were not measured here.
    pub top_down: Vec<(&'a str, f64)>,
}

impl EventFigures<'_> {
    /// From the samples of the tree's events.
    pub fn tree(&self) -> Option<Breakdown> {
        Breakdown::counted(|node| Some(self.top_down.iter().find(|(name, _)| is_called(node.key(), name))?.1))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventRatio {
    pub name: Arc<str>,
    /// It is a part of a whole.
    pub is_share: bool,
    /// `None` with too few samples.
    pub value: Option<Ratio>,
}

struct RatioDefinition {
    name: Arc<str>,
    /// Columns.
    part: usize,
    whole: usize,
    scale: f64,
    is_share: bool,
}

/// A count and a number of samples for each column.
pub(crate) type Tally = Vec<(u64, u64)>;

/// The events that have samples, as the columns of a table.
pub(crate) struct Columns<'s, 'a> {
    selection: &'s Selection<'a>,
    events: Vec<&'a Event>,
    /// By event id.
    column_of: Vec<usize>,
    ratios: Vec<RatioDefinition>,
    formulas: Formulas<'a>,
    totals: Tally,
}

fn ratio_definitions(events: &[&Event]) -> Vec<RatioDefinition> {
    // Counts of different modes do not divide.
    let modes = |column: usize| (events[column].excludes_user, events[column].excludes_kernel);
    let partner = |part: usize, role: EventRole| {
        (0..events.len()).find(|whole| events[*whole].role() == role && modes(*whole) == modes(part))
    };
    let mut definitions: Vec<RatioDefinition> = Vec::new();
    for (name, part_role, whole_role) in RATIOS {
        let mut parts = (0..events.len()).filter(|part| events[*part].role() == part_role);
        let pair = parts.find_map(|part| Some((part, partner(part, whole_role)?)));
        let is_share = whole_role != EventRole::Cycles;
        definitions.extend(pair.map(|(part, whole)| RatioDefinition {
            name: name.into(),
            part,
            whole,
            scale: 1.0,
            is_share,
        }));
    }
    let is_trouble = |role| {
        use EventRole::*;
        matches!(role, Other | BranchMisses | CacheMisses | L1LoadMisses | TlbMisses | CodeMisses)
    };
    for part in
        (0..events.len()).filter(|part| is_trouble(events[*part].role()) && !events[*part].is_automatic)
    {
        let name = format!("{}/1k instructions", events[part].name).into();
        let whole = partner(part, EventRole::Instructions);
        definitions.extend(whole.map(|whole| RatioDefinition {
            name,
            part,
            whole,
            scale: 1000.0,
            is_share: false,
        }));
    }
    definitions
}

impl<'s, 'a> Columns<'s, 'a> {
    /// `None` if the profile has no samples of events.
    pub fn new(selection: &'s Selection<'a>) -> Option<Self> {
        let profile = selection.profile;
        let events: Vec<_> =
            profile.events.iter().filter(|event| selection.samples_by_event[event.id as usize] > 0).collect();
        events.first()?;
        let column_of =
            profile.events.iter().map(|event| events.partition_point(|other| other.id < event.id)).collect();
        let mut columns = Self {
            selection,
            ratios: ratio_definitions(&events),
            events,
            column_of,
            formulas: Formulas::new(profile),
            totals: Tally::new(),
        };
        columns.totals =
            columns.tally(|_| Some(())).remove(&()).unwrap_or_else(|| vec![(0, 0); columns.events.len()]);
        Some(columns)
    }

    /// Of the selected samples, by a key for what they have in common.
    pub fn tally<K: Hash + Eq>(&self, key: impl Fn(&Pool) -> Option<K>) -> FxHashMap<K, Tally> {
        self.sum(
            self.selection
                .pools()
                .iter()
                .filter_map(|pool| Some((key(pool)?, pool.event, pool.count, pool.samples))),
        )
    }

    /// The same, more slowly, by a key for each sample and its instruction.
    pub fn tally_each<K: Hash + Eq>(
        &self,
        mut key: impl FnMut(&EventSample, LocationId) -> K,
    ) -> FxHashMap<K, Tally> {
        self.sum(
            self.selection
                .event_samples()
                .map(|(sample, leaf)| (key(sample, leaf), sample.event, sample.count, sample.samples.into())),
        )
    }

    fn sum<K: Hash + Eq>(&self, parts: impl Iterator<Item = (K, EventId, u64, u64)>) -> FxHashMap<K, Tally> {
        let mut tallies = FxHashMap::default();
        for (key, event, count, samples) in parts {
            let tally = tallies.entry(key).or_insert_with(|| vec![(0u64, 0); self.events.len()]);
            let sums = &mut tally[self.column_of[event as usize]];
            *sums = (sums.0.saturating_add(count), sums.1 + samples);
        }
        tallies
    }

    /// `None` is for a part that has no samples.
    pub fn figures(&self, tally: Option<&Tally>) -> EventFigures<'a> {
        let count = |(column, event): (usize, &&'a Event)| {
            let (count, samples) = tally.map_or((0, 0), |tally| tally[column]);
            EventCount {
                event,
                count: count as f64 * scale_of(event),
                samples,
                share: crate::share(count, self.totals[column].0),
            }
        };
        let counts: Vec<_> = self.events.iter().enumerate().map(count).collect();
        let ratio = |definition: &RatioDefinition| {
            let (part, whole) = (&counts[definition.part], &counts[definition.whole]);
            let value =
                (part.samples.min(whole.samples) >= FEWEST_FOR_RATIO && whole.count > 0.0).then(|| {
                    let value = definition.scale * part.count / whole.count;
                    let factor =
                        (1.96 * (1.0 / part.samples as f64 + 1.0 / whole.samples as f64).sqrt()).exp();
                    Ratio { value, interval: Some((value / factor, value * factor)) }
                });
            EventRatio { name: definition.name.clone(), is_share: definition.is_share, value }
        };
        EventFigures {
            ratios: self.ratios.iter().map(ratio).collect(),
            top_down: self.formulas.shares(&counts),
            counts,
        }
    }

    pub fn overview(&self) -> Events<'a> {
        let selection = self.selection;
        let row = |event: &&'a Event| EventRow {
            event,
            skid: Skid::Unbounded,
            has_accesses: false,
            has_branches: false,
        };
        let mut rows: Vec<_> = self.events.iter().map(row).collect();
        let mut skids = vec![[0u64; Skid::ALL.len()]; rows.len()];
        for pool in selection.pools() {
            let column = self.column_of[pool.event as usize];
            skids[column][pool.skid as usize] += pool.samples;
            rows[column].has_accesses |= pool.has_accesses;
            rows[column].has_branches |= pool.has_branches;
        }
        for (row, skids) in rows.iter_mut().zip(skids) {
            row.skid =
                Skid::ALL.into_iter().rev().max_by_key(|skid| skids[*skid as usize]).unwrap_or(row.skid);
        }
        let is_selected = |sample: &&Sample| {
            let leaf = selection.profile.stack(sample.stack).next();
            !sample.inferred
                && selection.has_moment(sample.thread, sample.time_ns)
                && leaf.is_some_and(|leaf| selection.has_location(leaf))
        };
        Events {
            rows,
            totals: self.figures(Some(&self.totals)),
            branch_records: RecordedTotals::of(selection),
            timer_samples: selection.profile.samples.iter().filter(is_selected).count() as u64,
        }
    }
}
