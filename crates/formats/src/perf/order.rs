//! Puts the records of all CPUs in order of time, holding few of them at once.
//!
//! perf empties one CPU's buffer after another, and marks the end of each round. Whatever is no later than the latest
//! record of the round before has then been seen, and can be let go.

use std::ops::Range;

/// For files without rounds. Beyond this the older half goes, at the small risk of an earlier record still to come.
const MAX_HELD_BYTES: usize = 96 << 20;

#[derive(Default)]
pub(super) struct Sorter {
    bytes: Vec<u8>,
    spare: Vec<u8>,
    /// The time of each record, and its place in `bytes`.
    held: Vec<(u64, Range<u32>)>,
    latest_ns: u64,
    latest_of_last_round_ns: u64,
}

impl Sorter {
    pub fn add(&mut self, time_ns: u64, record: &[u8], deliver: impl FnMut(&[u8])) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(record);
        self.held.push((time_ns, start..self.bytes.len() as u32));
        self.latest_ns = self.latest_ns.max(time_ns);
        if self.bytes.len() > MAX_HELD_BYTES {
            self.release(|held| held.len().div_ceil(2), deliver);
        }
    }

    pub fn end_round(&mut self, deliver: impl FnMut(&[u8])) {
        let limit_ns = std::mem::replace(&mut self.latest_of_last_round_ns, self.latest_ns);
        self.release(|held| held.partition_point(|(time_ns, _)| *time_ns <= limit_ns), deliver);
    }

    pub fn finish(&mut self, deliver: impl FnMut(&[u8])) {
        self.release(<[_]>::len, deliver);
    }

    fn release(&mut self, count: impl Fn(&[(u64, Range<u32>)]) -> usize, mut deliver: impl FnMut(&[u8])) {
        // Stable, and quick on the few sorted runs that there are.
        self.held.sort_by_key(|(time_ns, _)| *time_ns);
        let bytes_of = |place: &Range<u32>| &self.bytes[place.start as usize..place.end as usize];
        self.held.drain(..count(&self.held)).for_each(|(_, place)| deliver(bytes_of(&place)));
        self.spare.clear();
        for (_, place) in &mut self.held {
            let start = self.spare.len() as u32;
            self.spare.extend_from_slice(bytes_of(place));
            *place = start..self.spare.len() as u32;
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
    }
}

#[test]
fn a_record_waits_for_the_end_of_the_next_round() {
    let (mut sorter, mut seen) = (Sorter::default(), Vec::new());
    for (round, expected) in
        [(&[1, 4, 2][..], &[][..]), (&[6, 3, 5], &[1, 2, 3, 4]), (&[7], &[1, 2, 3, 4, 5, 6])]
    {
        round.iter().for_each(|time| sorter.add(u64::from(*time), &[*time], |_| unreachable!()));
        sorter.end_round(|record| seen.push(record[0]));
        assert_eq!(seen, expected);
    }
    sorter.finish(|record| seen.push(record[0]));
    assert_eq!(seen, [1, 2, 3, 4, 5, 6, 7]);
}
