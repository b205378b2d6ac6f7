//! The loops that a trace has shown so far, each as the addresses from its header to a jump back.
//!
//! Compilers put a loop's rare paths after its end, from where they jump back into it. That looks just like an outer loop
//! that was laid out so. Each reading gets a span, and whichever is wrong shows no pattern in its visits.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

const BUCKET_BYTES: u64 = 1024;
const LONGEST_BYTES: u64 = 16 << 10;
/// An interpreter jumps back from each of its handlers.
const MOST_OVERLAPS: usize = 24;

/// Any two are disjoint, or one holds the other.
#[derive(Default)]
pub struct Spans {
    all: Vec<Range<u64>>,
    buckets: FxHashMap<u64, Vec<u32>>,
    /// The ends of the jumps that have been seen.
    jumps: FxHashSet<u64>,
    latest_jump: u64,
    /// Counts the changes.
    version: usize,
}

fn holds(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn buckets_of(span: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    span.start / BUCKET_BYTES..=span.end / BUCKET_BYTES
}

impl Spans {
    pub fn get(&self, id: u32) -> &Range<u64> {
        &self.all[id as usize]
    }

    fn in_bucket(&self, bucket: u64) -> impl Iterator<Item = u32> {
        self.buckets.get(&bucket).into_iter().flatten().copied()
    }

    /// Says whether that made a new span.
    pub fn learn(&mut self, mut span: Range<u64>) -> bool {
        let is_known =
            std::mem::replace(&mut self.latest_jump, span.end) == span.end || !self.jumps.insert(span.end);
        if is_known || span.end - span.start > LONGEST_BYTES {
            return false;
        }
        loop {
            let near = buckets_of(&span).flat_map(|bucket| self.in_bucket(bucket)).map(|id| self.get(id));
            let overlapping: FxHashSet<_> =
                near.filter(|other| other.start < span.end && span.start < other.end).collect();
            if overlapping.len() > MOST_OVERLAPS || overlapping.contains(&span) {
                return false;
            }
            let Some(crossed) = overlapping.iter().find(|other| !holds(other, &span) && !holds(&span, other))
            else {
                break;
            };
            span = span.start.min(crossed.start)..span.end.max(crossed.end);
        }
        buckets_of(&span)
            .for_each(|bucket| self.buckets.entry(bucket).or_default().push(self.all.len() as u32));
        self.all.push(span);
        self.version += 1;
        true
    }

    /// Its code then belongs to the span around it.
    pub fn forget(&mut self, id: u32) {
        for bucket in buckets_of(self.get(id)) {
            self.buckets.entry(bucket).or_default().retain(|other| *other != id);
        }
        self.version += 1;
    }

    /// The spans that hold an address, outermost first.
    pub fn around(&self, address: u64) -> Vec<u32> {
        let mut ids = Vec::from_iter(
            self.in_bucket(address / BUCKET_BYTES).filter(|id| self.get(*id).contains(&address)),
        );
        ids.sort_unstable_by_key(|id| std::cmp::Reverse(self.get(*id).end - self.get(*id).start));
        ids
    }

    /// `known` is the last answer for this address, and the version that it is of.
    pub fn innermost(&self, address: u64, known: &mut (usize, Option<u32>)) -> Option<u32> {
        if known.0 != self.version {
            *known = (self.version, self.around(address).pop());
        }
        known.1
    }
}
