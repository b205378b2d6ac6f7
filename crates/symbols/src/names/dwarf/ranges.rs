//! Finds the ranges that hold an address, among ranges that may overlap.

use std::ops::Range;

pub(super) struct RangeIndex<T> {
    /// In order of start, and otherwise as they were given.
    entries: Vec<(Range<u64>, T)>,
    /// The furthest end among the entries up to each.
    reach: Vec<u64>,
}

impl<T> RangeIndex<T> {
    pub fn new(mut entries: Vec<(Range<u64>, T)>) -> Self {
        entries.sort_by_key(|(range, _)| range.start);
        let furthest = |reach: &mut u64, (range, _): &(Range<u64>, T)| {
            *reach = range.end.max(*reach);
            Some(*reach)
        };
        Self { reach: entries.iter().scan(0, furthest).collect(), entries }
    }

    /// The one that starts first comes first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &(Range<u64>, T)> {
        let rest = &self.entries[self.reach.partition_point(|reach| *reach <= address)..];
        rest.iter()
            .take_while(move |(range, _)| range.start <= address)
            .filter(move |(range, _)| address < range.end)
    }
}

#[test]
fn a_range_is_found_behind_those_that_it_holds() {
    let index = RangeIndex::new(vec![(20..25, 'b'), (10..50, 'a'), (20..25, 'c'), (60..70, 'd')]);
    let at = |address| String::from_iter(index.at(address).map(|(_, name)| name));
    assert_eq!([9, 22, 30, 50, 69].map(at), ["", "abc", "a", "", "d"]);
}
