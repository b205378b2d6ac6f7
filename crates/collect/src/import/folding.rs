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
    /// The mode, the skid, whether the stack is cut and whether the count is 0, and where it lies against the range.
    flags: [u8; 6],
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
    /// Those that are not the first of their kind.
    repeats: usize,
    rng: fastrand::Rng,
}

impl Folded {
    fn new(rule: Rule, range_ns: Range<u64>, most: usize) -> Self {
        let (samples, latest, rng) = (Vec::new(), FxHashMap::default(), fastrand::Rng::with_seed(1));
        Self { rule, range_ns, most, level: 0, samples, latest, repeats: 0, rng }
    }

    fn bin_ns(&self) -> u64 {
        SHORTEST_BIN_NS.saturating_mul(1 << self.level)
    }

    fn add(&mut self, sample: EventSample) {
        self.place(sample);
        while self.repeats > self.most && self.level < u32::BITS - 1 {
            (self.level, self.repeats) = (self.level + 1, 0);
            self.latest.clear();
            std::mem::take(&mut self.samples).into_iter().for_each(|sample| self.place(sample));
        }
    }

    fn place(&mut self, sample: EventSample) {
        if sample.detail.is_some() {
            return self.samples.push(sample);
        }
        let EventSample { time_ns, count, event, thread, stack, cpu, mode, truncated, skid, .. } = sample;
        let side = [time_ns < self.range_ns.start, time_ns >= self.range_ns.end];
        let flags =
            [mode as u8, skid as u8, truncated.into(), (count == 0).into(), side[0].into(), side[1].into()];
        let (next, bin_ns) = (self.samples.len(), self.bin_ns());
        let position = self.latest.entry(Kind { ids: (event, thread, stack, cpu), flags }).or_insert(next);
        if let Some(latest) = self.samples.get_mut(*position) {
            let has_room = |samples: &u32| match self.rule {
                _ if side.contains(&true) => true,
                Rule::ByNumber => *samples <= 1 << self.level,
                Rule::ByBin => latest.time_ns / bin_ns == time_ns / bin_ns,
            };
            if let Some(samples) = latest.samples.checked_add(sample.samples).filter(has_room) {
                (latest.samples, latest.count) = (samples, latest.count.saturating_add(count));
                if self.rule == Rule::ByBin || self.rng.u64(..latest.count.max(1)) < count {
                    latest.time_ns = time_ns;
                }
                return;
            }
            (*position, self.repeats) = (next, self.repeats + 1);
        }
        self.samples.push(sample);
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
