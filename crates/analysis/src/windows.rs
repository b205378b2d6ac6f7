//! The moments that a selection takes in, where they are not simply one range: regions, and pauses of the recording.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Profile, RegionInstance, Wait, WaitKind};

use crate::filter::{Filter, matches};

/// The recorder writes a wait this short after a single look, which found the thread in it at its end.
const ONE_LOOK_NS: u64 = 20_000_000;

/// Sorted and disjoint ranges of time, each with the length of those before it.
#[derive(Clone, Default)]
pub(crate) struct Spans(Vec<(Range<u64>, u64)>);

impl FromIterator<Range<u64>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut spans: Vec<(Range<u64>, u64)> = Vec::new();
        for range in ranges {
            match spans.last_mut() {
                Some((last, _)) if range.start <= last.end => last.end = last.end.max(range.end),
                last => {
                    let before_ns = last.map_or(0, |(last, before_ns)| *before_ns + (last.end - last.start));
                    spans.push((range, before_ns));
                }
            }
        }
        Self(spans)
    }
}

impl Spans {
    fn before(&self, time_ns: u64) -> u64 {
        let last = self.0[..self.0.partition_point(|(range, _)| range.start < time_ns)].last();
        last.map_or(0, |(range, before_ns)| before_ns + (range.end.min(time_ns) - range.start))
    }

    pub fn overlap_ns(&self, range: &Range<u64>) -> u64 {
        self.before(range.end).saturating_sub(self.before(range.start))
    }

    pub fn contains(&self, time_ns: u64) -> bool {
        self.overlap_ns(&(time_ns..time_ns.saturating_add(1))) > 0
    }

    fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.0.iter().map(|(range, _)| range)
    }
}

pub(crate) fn span(instance: &RegionInstance) -> Range<u64> {
    instance.start_ns..instance.start_ns.saturating_add(instance.length_ns)
}

#[derive(Clone, Default)]
pub(crate) struct Windows {
    unrecorded: Spans,
    /// By thread id, if regions are selected.
    regions: Option<FxHashMap<i32, Spans>>,
}

impl Windows {
    pub fn new(profile: &Profile, filter: &Filter) -> Self {
        let unrecorded = profile.unrecorded.iter().map(|pause| pause.start_ns..pause.end_ns).collect();
        let all = Self { unrecorded, regions: None };
        if filter.regions.is_empty() {
            return all;
        }
        let is_chosen: Vec<_> = profile
            .regions
            .iter()
            .map(|name| filter.regions.iter().any(|pattern| matches(pattern, name)))
            .collect();
        all.within(profile.instances.iter().filter(|instance| is_chosen[instance.region as usize]))
    }

    pub fn within<'i>(&self, instances: impl Iterator<Item = &'i RegionInstance>) -> Self {
        let mut by_thread = FxHashMap::<_, Vec<_>>::default();
        instances.for_each(|instance| by_thread.entry(instance.tid).or_default().push(span(instance)));
        let regions =
            by_thread.into_iter().map(|(tid, ranges)| (tid, ranges.into_iter().collect())).collect();
        Self { unrecorded: self.unrecorded.clone(), regions: Some(regions) }
    }

    pub fn is_of_regions(&self) -> bool {
        self.regions.is_some()
    }

    pub fn has(&self, tid: i32, time_ns: u64) -> bool {
        !self.unrecorded.contains(time_ns)
            && self
                .regions
                .as_ref()
                .is_none_or(|regions| regions.get(&tid).is_some_and(|spans| spans.contains(time_ns)))
    }

    /// How much of a thread's wait lies inside, from 0 to 1.
    pub fn share_of(&self, tid: i32, wait: &Wait) -> f64 {
        let (range, length_ns) = (wait.start_ns..wait.end_ns, wait.end_ns.saturating_sub(wait.start_ns));
        if wait.kind() == WaitKind::Blocked && length_ns <= ONE_LOOK_NS {
            return f64::from(u8::from(self.has(tid, wait.end_ns)));
        }
        let share = |spans: &Spans| crate::share(spans.overlap_ns(&range), length_ns);
        (1.0 - share(&self.unrecorded))
            * self.regions.as_ref().map_or(1.0, |regions| regions.get(&tid).map_or(0.0, share))
    }

    /// The time in `range` in which some thread that `is_selected` is inside, and lookahead's delay of that.
    pub fn wall_and_paused_ns(
        &self,
        profile: &Profile,
        range: &Range<u64>,
        is_selected: impl Fn(i32) -> bool,
    ) -> (u64, u64) {
        let recorded_ns = |part: &Range<u64>| {
            let part = part.start.max(range.start)..part.end.min(range.end).min(profile.totals.wall_ns);
            part.end.saturating_sub(part.start) - self.unrecorded.overlap_ns(&part)
        };
        let Some(regions) = &self.regions else {
            let delays = profile.delays.iter().filter(|delay| range.contains(&delay.time_ns));
            return (recorded_ns(range), delays.map(|delay| delay.lost_ns).sum());
        };
        let selected = regions.iter().filter(|(tid, _)| is_selected(**tid));
        let any: Spans = selected.flat_map(|(_, spans)| spans.ranges().cloned()).collect();
        let ratio = lost_ratio(profile);
        let pauses = profile
            .bursts
            .iter()
            .map(|burst| burst.paused.start_ns.max(range.start)..burst.paused.end_ns.min(range.end));
        let paused_ns = pauses.map(|pause| any.overlap_ns(&pause) as f64 * ratio).sum::<f64>();
        (any.ranges().map(recorded_ns).sum(), paused_ns as u64)
    }
}

/// The part of lookahead's pauses in which the program made no progress.
pub(crate) fn lost_ratio(profile: &Profile) -> f64 {
    let paused =
        profile.bursts.iter().map(|burst| burst.paused.end_ns.saturating_sub(burst.paused.start_ns) as f64);
    (profile.delays.iter().map(|delay| delay.lost_ns as f64).sum::<f64>() / paused.sum::<f64>().max(1.0))
        .min(1.0)
}

#[test]
fn nested_and_touching_spans_count_once() {
    let spans: Spans = [30..40, 10..20, 12..15, 20..22, 50..50].into_iter().collect();
    assert_eq!([0..100, 15..35, 22..30, 39..39].map(|range| spans.overlap_ns(&range)), [22, 12, 0, 0]);
    assert_eq!([9, 10, 21, 22].map(|time_ns| spans.contains(time_ns)), [false, true, true, false]);
}
