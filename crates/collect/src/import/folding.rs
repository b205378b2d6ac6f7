//! Keeps the samples of a long recording in memory that does not grow with it.
//!
//! Once there are too many, a few in a row that differ only in time become one. It has their summed count, and the time
//! of one of them, picked at random. Whenever there are too many again, twice as many become one. Every sum by stack,
//! thread or CPU stays exact, and over time the samples are those of a recording at a lower rate.
//!
//! That would blur which threads ran side by side. So the same is done a second time, without stacks, to the samples
//! of each thread that fall in one bin of time.
//!
//! No sample is folded across an end of the range that the report is about, and those outside it need no time at all.
//! A sample with branch records or an access is kept as it is.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Activity, EMPTY_STACK, EventId, EventSample, SampleMode, Skid, StackId, ThreadId};

/// Not counting the first of each kind, nor the whole ones at the start.
const MOST_SAMPLES: usize = 1 << 17;
/// It doubles up to the 10 ms in which the analysis takes threads to run side by side, so that its bins stay whole.
const SHORTEST_BIN_NS: u64 = 10_000_000 >> 6;

/// What samples must have in common to become one.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    ids: (EventId, ThreadId, StackId, u32),
    flags: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    ByNumber,
    ByBin,
}

struct Folded {
    rule: Rule,
    range_ns: Range<u64>,
    most: usize,
    /// How often the number or the bin has doubled.
    level: u32,
    samples: Vec<EventSample>,
    /// The position of the latest of each kind.
    latest: FxHashMap<Kind, usize>,
    /// By stack, the position of the sample that was last added to. It mostly spares a search of `latest`.
    hints: Vec<u32>,
    /// Those that are not the first of their kind.
    repeats: usize,
    rng: fastrand::Rng,
}

impl Folded {
    fn new(rule: Rule, range_ns: Range<u64>, most: usize) -> Self {
        let (samples, latest, rng) = (Vec::new(), FxHashMap::default(), fastrand::Rng::with_seed(1));
        Self { rule, range_ns, most, level: 0, samples, latest, hints: Vec::new(), repeats: 0, rng }
    }

    fn bin_ns(&self) -> u64 {
        SHORTEST_BIN_NS.saturating_mul(1 << self.level)
    }

    fn add(&mut self, sample: EventSample) {
        self.place(sample);
        while self.repeats > self.most && self.level < u32::BITS - 1 {
            (self.level, self.repeats) = (self.level + 1, 0);
            self.latest.clear();
            self.hints.clear();
            let room = Vec::with_capacity(self.samples.capacity());
            std::mem::replace(&mut self.samples, room).into_iter().for_each(|sample| self.place(sample));
        }
    }

    fn kind(&self, sample: &EventSample) -> Kind {
        let EventSample { time_ns, count, event, thread, stack, cpu, mode, truncated, skid, .. } = *sample;
        let flags = [
            mode == SampleMode::User,
            truncated,
            count == 0,
            time_ns < self.range_ns.start,
            time_ns >= self.range_ns.end,
        ];
        let flags = flags.into_iter().fold(skid as u32, |flags, flag| flags << 1 | u32::from(flag));
        Kind { ids: (event, thread, stack, cpu), flags }
    }

    fn place(&mut self, sample: EventSample) {
        if sample.detail.is_some() {
            return self.samples.push(sample);
        }
        let (kind, stack) = (self.kind(&sample), sample.stack as usize);
        if stack >= self.hints.len() {
            self.hints.resize(stack + 1, u32::MAX);
        }
        let hint = Some(self.hints[stack] as usize);
        let hint =
            hint.filter(|hint| self.samples.get(*hint).is_some_and(|latest| self.kind(latest) == kind));
        let latest = hint.or_else(|| self.latest.get(&kind).copied());
        let position = latest.filter(|latest| self.fold_into(*latest, &sample)).unwrap_or_else(|| {
            self.repeats += usize::from(self.latest.insert(kind, self.samples.len()).is_some());
            self.samples.push(sample);
            self.samples.len() - 1
        });
        self.hints[stack] = position as u32;
    }

    /// Returns false if there is no room for it.
    fn fold_into(&mut self, position: usize, sample: &EventSample) -> bool {
        let (bin_ns, latest) = (self.bin_ns(), &mut self.samples[position]);
        let has_room = |samples: &u32| match self.rule {
            _ if !self.range_ns.contains(&sample.time_ns) => true,
            Rule::ByNumber => *samples <= 1 << self.level,
            Rule::ByBin => latest.time_ns / bin_ns == sample.time_ns / bin_ns,
        };
        let Some(samples) = latest.samples.checked_add(sample.samples).filter(has_room) else { return false };
        (latest.samples, latest.count) = (samples, latest.count.saturating_add(sample.count));
        let moves = self.rule == Rule::ByBin || self.rng.u64(..latest.count.max(1)) < sample.count;
        latest.time_ns = std::hint::select_unpredictable(moves, sample.time_ns, latest.time_ns);
        true
    }
}

pub(super) struct Folder {
    /// `None` to keep every sample.
    range_ns: Option<Range<u64>>,
    most: usize,
    /// All so far, or once there are too many the first few, whose gaps tell the clock rate.
    whole: Vec<EventSample>,
    /// The samples, and the same without stacks.
    folded: Option<[Folded; 2]>,
    /// The time of the first sample, once `whole` has been made to count from it.
    origin_ns: u64,
    last_ns: u64,
    last_thread: Option<ThreadId>,
}

/// Times count from the first sample.
pub(super) struct Gathered {
    pub samples: Vec<EventSample>,
    pub activity: Option<Activity>,
    pub last_ns: u64,
    pub last_thread: Option<ThreadId>,
}

fn without_stack(sample: &EventSample) -> EventSample {
    EventSample {
        stack: EMPTY_STACK,
        cpu: 0,
        mode: SampleMode::User,
        truncated: false,
        skid: Skid::None,
        detail: None,
        ..*sample
    }
}

impl Folder {
    pub fn new(range_ns: Option<Range<u64>>) -> Self {
        let (whole, most) = (Vec::new(), MOST_SAMPLES);
        Self { range_ns, most, whole, folded: None, origin_ns: 0, last_ns: 0, last_thread: None }
    }

    pub fn add(&mut self, mut sample: EventSample) {
        (self.last_ns, self.last_thread) = (self.last_ns.max(sample.time_ns), Some(sample.thread));
        if let Some([samples, activity]) = &mut self.folded {
            sample.time_ns = sample.time_ns.saturating_sub(self.origin_ns);
            activity.add(without_stack(&sample));
            return samples.add(sample);
        }
        self.whole.push(sample);
        if let Some(range_ns) = self.range_ns.clone().filter(|_| self.whole.len() > self.most) {
            self.fix_origin();
            let [mut samples, mut activity] =
                [Rule::ByNumber, Rule::ByBin].map(|rule| Folded::new(rule, range_ns.clone(), self.most));
            self.whole.iter().for_each(|sample| activity.add(without_stack(sample)));
            self.whole.drain(self.most / 2..).for_each(|sample| samples.add(sample));
            self.folded = Some([samples, activity]);
        }
    }

    fn fix_origin(&mut self) {
        let times = self.whole.iter().map(|sample| sample.time_ns).filter(|time_ns| *time_ns > 0);
        self.origin_ns = times.min().unwrap_or(0);
        self.whole
            .iter_mut()
            .for_each(|sample| sample.time_ns = sample.time_ns.saturating_sub(self.origin_ns));
    }

    pub fn finish(mut self) -> Gathered {
        if self.folded.is_none() {
            self.fix_origin();
        }
        let activity = self.folded.and_then(|[mut folded, mut activity]| {
            folded.samples.sort_by_key(|sample| sample.time_ns);
            self.whole.append(&mut folded.samples);
            activity.samples.sort_by_key(|sample| sample.time_ns);
            (folded.level > 0).then(|| Activity { bin_ns: activity.bin_ns(), samples: activity.samples })
        });
        Gathered {
            samples: self.whole,
            activity,
            last_ns: self.last_ns - self.origin_ns,
            last_thread: self.last_thread,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const MOST: usize = 1000;
    const PERIOD_NS: u64 = 100_000;
    const ORIGIN_NS: u64 = 777;

    /// Two threads on three CPUs. Stacks 1 to 9 run in the first half, and 11 to 19 in the second.
    fn recording(length: u64) -> Vec<EventSample> {
        let mut rng = fastrand::Rng::with_seed(2);
        let sample = |index: u64| EventSample {
            time_ns: index * PERIOD_NS,
            count: rng.u64(1..100),
            samples: 1,
            event: 0,
            thread: rng.u32(..2),
            stack: rng.u32(1..10) + if 2 * index < length { 0 } else { 10 },
            cpu: rng.u32(..3),
            mode: SampleMode::User,
            truncated: false,
            skid: Skid::Unbounded,
            detail: (index % 5000 == 4999).then(Box::default),
        };
        (0..length).map(sample).collect()
    }

    fn fold(samples: &[EventSample], range_ns: Option<Range<u64>>) -> Gathered {
        let mut folder = Folder { most: MOST, ..Folder::new(range_ns) };
        samples.iter().for_each(|sample| {
            folder.add(EventSample { time_ns: sample.time_ns + ORIGIN_NS, ..sample.clone() })
        });
        folder.finish()
    }

    fn sums<K: Ord>(samples: &[EventSample], key: impl Fn(&EventSample) -> K) -> BTreeMap<K, (u64, u32)> {
        let mut sums = BTreeMap::<K, (u64, u32)>::new();
        for sample in samples {
            let sum = sums.entry(key(sample)).or_default();
            *sum = (sum.0 + sample.count, sum.1 + sample.samples);
        }
        sums
    }

    #[test]
    fn sums_stay_exact_in_bounded_memory() {
        for length in [20_000, 200_000] {
            let (all, range_ns) = (recording(length), 123_456_789..length * PERIOD_NS / 3 * 2);
            let folded = fold(&all, Some(range_ns.clone()));
            let key = |sample: &EventSample| {
                (
                    sample.thread,
                    sample.stack,
                    sample.cpu,
                    sample.detail.is_some(),
                    range_ns.contains(&sample.time_ns),
                )
            };
            assert_eq!(sums(&folded.samples, key), sums(&all, key));
            assert_eq!(folded.last_ns, (length - 1) * PERIOD_NS);

            let Activity { bin_ns, samples: activity } = folded.activity.unwrap();
            let in_bins = |sample: &EventSample| {
                range_ns.contains(&sample.time_ns).then_some((sample.thread, sample.time_ns / bin_ns))
            };
            assert_eq!(sums(&activity, in_bins), sums(&all, in_bins));
            assert!(folded.samples.len() < 2 * MOST && activity.len() < MOST + 10);
        }
    }

    #[test]
    fn work_stays_where_it_was_in_time() {
        let all = recording(100_000);
        let quarter = |sample: &EventSample| (sample.time_ns / (25_000 * PERIOD_NS), sample.stack > 10);
        let [exact, folded] = [sums(&all, quarter), sums(&fold(&all, Some(0..u64::MAX)).samples, quarter)];
        assert!(exact.keys().eq(folded.keys()));
        assert!(
            exact
                .values()
                .zip(folded.values())
                .all(|(exact, folded)| exact.0.abs_diff(folded.0) < exact.0 / 20)
        );
    }

    #[test]
    fn what_fits_is_kept_whole() {
        let all = recording(20_000);
        assert_eq!(fold(&all, None).samples, all);
        assert_eq!(fold(&all[..MOST], Some(0..u64::MAX)).samples, all[..MOST]);
        let range_ns = 10_000 * PERIOD_NS..10_900 * PERIOD_NS;
        let mut part = fold(&all, Some(range_ns.clone()));
        part.samples.retain(|sample| range_ns.contains(&sample.time_ns));
        assert_eq!((&part.samples[..], part.activity), (&all[10_000..10_900], None));
    }
}
