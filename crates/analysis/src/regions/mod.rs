//! The regions that a program marked: how often each ran, how long it took, and why.

mod tail;

use rustc_hash::FxHashMap;
pub use tail::{Tail, TailRow};
use whyslow_profile::{Profile, RegionId, RegionInstance, RegionTotals};

use crate::explanation::explain;
use crate::filter::matches;
use crate::windows::{Spans, lost_ratio, span};
use crate::{Breakdown, Error, Explanation, Filter, Node, Selection, Sources};

/// Only the largest regions are explained, since each takes as long as a report.
const MOST_EXPLAINED: usize = 12;
/// A shorter instance is changed beyond repair by one of lookahead's pauses.
const SHORTEST_CORRECTED_NS: u64 = 20_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct RegionRow<'a> {
    pub id: RegionId,
    pub name: &'a str,
    pub count: u64,
    /// Summed over instances, without lookahead's pauses.
    pub total_ns: u64,
    /// How many instances the percentiles rest on: lookahead disturbed the others, or they were too many to list.
    pub timed: u64,
    /// The median, the 90th and 99th percentiles, and the longest.
    pub percentiles_ns: Option<[u64; 4]>,
    /// What the program read from the hardware counters, in the whole run.
    pub counted: Option<RegionCounts>,
    pub explanation: Option<Explanation<'a>>,
    pub tail: Option<Tail<'a>>,
}

impl RegionRow<'_> {
    pub fn breakdowns(&self) -> Sources {
        let sampled = self.explanation.as_ref().map(|known| known.breakdowns);
        let counted =
            self.counted.and_then(|counts| counts.topdown).or(sampled.and_then(|known| known.counted));
        Sources { counted, modelled: sampled.and_then(|known| known.modelled) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegionCounts {
    pub instances: u64,
    /// In one instance, on average.
    pub instructions: f64,
    pub cycles: f64,
    pub topdown: Option<Breakdown>,
}

/// Fails unless each pattern matches a region.
pub fn check_regions(profile: &Profile, patterns: &[String]) -> Result<(), Error> {
    let is_unknown = |pattern: &&String| !profile.regions.iter().any(|name| matches(pattern, name));
    patterns.iter().find(is_unknown).map_or(Ok(()), |pattern| Err(Error::NoSuchRegion(pattern.clone())))
}

impl<'a> Selection<'a> {
    /// Those of any region that start in the selected threads and time.
    pub fn instances(&self) -> impl Iterator<Item = &'a RegionInstance> {
        let is_selected = self.tid_test();
        self.profile.instances.iter().filter(move |instance| {
            is_selected(instance.tid)
                && self.filter.time_ns.as_ref().is_none_or(|range| range.contains(&instance.start_ns))
        })
    }
}

/// A row, and its instances whose lengths are known, shortest first.
type Timed<'a> = (RegionRow<'a>, Vec<(u64, &'a RegionInstance)>);

fn timed_rows<'a>(selection: &Selection<'a>) -> Vec<Timed<'a>> {
    let (profile, filter) = (selection.profile, &selection.filter);
    let mut by_region = vec![Vec::new(); profile.regions.len()];
    selection.instances().for_each(|instance| by_region[instance.region as usize].push(instance));
    let mut totals = vec![Vec::new(); profile.regions.len()];
    let is_whole = filter.time_ns.is_none() && filter.threads.is_empty() && filter.processes.is_empty();
    profile
        .region_totals
        .iter()
        .filter(|_| is_whole)
        .for_each(|part| totals[part.region as usize].push(part));
    let disturbances = Disturbances::new(profile);
    let mut rows = Vec::new();
    for ((id, name), instances) in (0..).zip(&profile.regions).zip(&by_region) {
        let totals = &totals[id as usize];
        let count = totals.iter().fold(instances.len() as u64, |sum, part| sum.saturating_add(part.unlisted));
        if count == 0
            || !(filter.regions.is_empty() || filter.regions.iter().any(|pattern| matches(pattern, name)))
        {
            continue;
        }
        let mut timed: Vec<_> = instances
            .iter()
            .filter_map(|instance| Some((disturbances.true_length_ns(instance)?, *instance)))
            .collect();
        timed.sort_unstable_by_key(|(length_ns, _)| *length_ns);
        let percentile = |percent: usize| timed[(timed.len() * percent).div_ceil(100) - 1].0;
        let listed_ns: f64 = instances.iter().map(|instance| disturbances.unpaused_ns(instance) as f64).sum();
        let row = RegionRow {
            id,
            name,
            count,
            total_ns: (listed_ns * count as f64 / instances.len().max(1) as f64) as u64,
            timed: timed.len() as u64,
            percentiles_ns: timed.first().map(|_| [50, 90, 99, 100].map(percentile)),
            counted: counts(totals),
            explanation: None,
            tail: None,
        };
        rows.push((row, timed));
    }
    rows.sort_by_key(|(row, _)| (std::cmp::Reverse(row.total_ns), row.name));
    rows
}

/// As `regions`, with only their counts and times.
pub(crate) fn unexplained<'a>(selection: &Selection<'a>) -> Vec<RegionRow<'a>> {
    timed_rows(selection).into_iter().map(|(row, _)| row).collect()
}

/// The selected regions, largest first.
pub(crate) fn regions<'a>(selection: &Selection<'a>) -> Vec<RegionRow<'a>> {
    let mut rows = timed_rows(selection);
    for (row, timed) in rows.iter_mut().take(MOST_EXPLAINED) {
        let filter = Filter { regions: vec![row.name.into()], ..Filter::clone(&selection.filter) };
        let windows =
            selection.windows.within(selection.instances().filter(|instance| instance.region == row.id));
        let region = selection.with_windows(filter, windows);
        (row.tail, row.explanation) = (tail::tail(&region, timed), Some(explain(&region)));
    }
    rows.into_iter().map(|(row, _)| row).collect()
}

fn counts(totals: &[&RegionTotals]) -> Option<RegionCounts> {
    let sum = |field: fn(&RegionTotals) -> u64| totals.iter().map(|part| field(part) as f64).sum::<f64>();
    let instances = Some(sum(|part| part.counted)).filter(|count| *count > 0.0)?;
    let slots = |node: Node| match node {
        Node::Retiring => Some(sum(|part| part.retiring)),
        Node::BadSpeculation => Some(sum(|part| part.bad_speculation)),
        Node::Frontend => Some(sum(|part| part.frontend_bound)),
        Node::Backend => Some(sum(|part| part.backend_bound)),
        _ => None,
    };
    let all: f64 = Node::children(None).filter_map(slots).sum();
    Some(RegionCounts {
        instances: instances as u64,
        instructions: sum(|part| part.instructions) / instances,
        cycles: sum(|part| part.cycles) / instances,
        topdown: Breakdown::counted(|node| Some(slots(node)? / all)).filter(|_| all > 0.0),
    })
}

/// What lookahead did to the threads' timing.
struct Disturbances {
    /// Any thread may have been held up by these.
    paused: Spans,
    lost_ratio: f64,
    /// By thread id: its own pauses, and those with the times after them in which it was slowed.
    by_thread: FxHashMap<i32, [Spans; 2]>,
}

impl Disturbances {
    fn new(profile: &Profile) -> Self {
        let range = |range: &whyslow_profile::TimeRange| range.start_ns..range.end_ns;
        let mut by_thread = FxHashMap::<_, [Vec<_>; 2]>::default();
        for burst in &profile.bursts {
            let [paused, slowed] = by_thread.entry(profile.threads[burst.thread as usize].tid).or_default();
            paused.push(range(&burst.paused));
            slowed.extend(burst.disturbed.iter().chain(&burst.competed).map(range));
        }
        Self {
            paused: profile.bursts.iter().map(|burst| range(&burst.paused)).collect(),
            lost_ratio: lost_ratio(profile),
            by_thread: by_thread.into_iter().map(|(tid, lists)| (tid, lists.map(Spans::from_iter))).collect(),
        }
    }

    fn unpaused_ns(&self, instance: &RegionInstance) -> u64 {
        let lost_ns = match self.by_thread.get(&instance.tid) {
            Some([paused, _]) => paused.overlap_ns(&span(instance)),
            // It does no work of its own, and so waits for those that do.
            None => (self.paused.overlap_ns(&span(instance)) as f64 * self.lost_ratio) as u64,
        };
        instance.length_ns.saturating_sub(lost_ns)
    }

    fn true_length_ns(&self, instance: &RegionInstance) -> Option<u64> {
        let is_touched = self.paused.overlap_ns(&span(instance)) > 0
            || self
                .by_thread
                .get(&instance.tid)
                .is_some_and(|[_, slowed]| slowed.overlap_ns(&span(instance)) > 0);
        Some(self.unpaused_ns(instance))
            .filter(|length_ns| !is_touched || *length_ns >= SHORTEST_CORRECTED_NS)
    }
}

#[cfg(test)]
mod tests {
    use whyslow_profile::{Burst, TimeRange};

    use super::*;

    const MS: u64 = 1_000_000;

    /// 200 queries of 2 ms in `lookup`, with 1 ms of `log` between. Two of them spend 50 ms more in `rehash`.
    fn server() -> Profile {
        let steps = |query: u64| {
            [("main lookup", 2), ("main rehash", if query % 100 == 50 { 50 } else { 0 }), ("main log", 1)]
        };
        let mut profile = crate::test_profile::profile(&(0..200).flat_map(steps).collect::<Vec<_>>());
        let mut start_ns = 0;
        for query in 0..200 {
            let length_ns = (2 + steps(query)[1].1) * MS;
            profile.instances.push(RegionInstance { region: 0, tid: 7, start_ns, length_ns });
            start_ns += length_ns + MS;
        }
        profile.regions = vec!["query".into()];
        profile
    }

    #[test]
    fn the_tail_is_told_from_the_typical_instance() {
        let (profile, filter) = (server(), Filter::default());
        let row = regions(&Selection::new(&profile, &filter)).remove(0);
        assert_eq!(
            (row.count, row.total_ns, row.percentiles_ns),
            (200, 500 * MS, Some([2 * MS, 2 * MS, 2 * MS, 52 * MS]))
        );
        assert_eq!(row.explanation.unwrap().summary.wall_ns, 500 * MS);
        let tail = row.tail.unwrap();
        let rows: Vec<_> = tail.rows.iter().map(|row| (row.function, row.slow_ns, row.typical_ns)).collect();
        assert_eq!((tail.instances, rows), (2, vec![(Some("rehash"), 50e6, 0.0)]));
    }

    #[test]
    fn a_pause_makes_no_slow_instance() {
        let (mut profile, filter) = (server(), Filter::default());
        profile.instances[0].length_ns += MS / 2;
        profile.instances.truncate(10);
        profile.bursts =
            vec![Burst { paused: TimeRange { start_ns: MS, end_ns: MS * 3 / 2 }, ..Burst::default() }];
        let row = regions(&Selection::new(&profile, &filter)).remove(0);
        assert_eq!(
            (row.count, row.timed, row.total_ns, row.percentiles_ns),
            (10, 9, 20 * MS, Some([2 * MS; 4]))
        );
    }

    #[test]
    fn a_pause_of_the_recording_is_left_out() {
        let (mut profile, filter) = (server(), Filter::default());
        profile.unrecorded = vec![TimeRange { start_ns: 100 * MS, end_ns: u64::MAX }];
        let summary = crate::summary::summary(&Selection::new(&profile, &filter));
        assert_eq!((summary.wall_ns, summary.samples), (100 * MS, 100));
    }
}
