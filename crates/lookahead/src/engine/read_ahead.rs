//! Foresees the pages that a run will ask for, so that they can be copied together: the next ones of an operand that
//! moves by even steps, and the rest of a neighbourhood in which scattered accesses keep landing.

use rustc_hash::FxHashMap;

use super::layout::PAGE;
use super::pages::page_of;

const MOST_PAGES: u64 = 32;
/// Less than this is no wider than the steps within a page, which move the place of each first access.
const SLACK_BYTES: u64 = 256;
const NEIGHBOURHOOD_BYTES: u64 = 32 * PAGE;
const MISSES_IN_BUSY_NEIGHBOURHOOD: u32 = 3;

#[derive(Default)]
struct Stream {
    address: u64,
    step: u64,
    depth: u64,
}

#[derive(Default)]
pub struct ReadAhead {
    streams: FxHashMap<u32, Stream>,
    /// By site and neighbourhood, a bit for each page that was missed.
    misses: FxHashMap<(u32, u64), u32>,
}

impl ReadAhead {
    /// Takes an address for which the operand at `site` found no page. Returns the pages that it may want next,
    /// and if it `has_time`, those that it may want later.
    pub fn after_miss(&mut self, site: u32, address: u64, has_time: bool) -> Vec<u64> {
        let stream = self.streams.entry(site).or_default();
        let step = address.wrapping_sub(stream.address);
        let distance = |a: u64, b: u64| (a.wrapping_sub(b) as i64).unsigned_abs();
        let step = [PAGE, PAGE.wrapping_neg()]
            .into_iter()
            .find(|page| distance(step, *page) < SLACK_BYTES)
            .unwrap_or(step);
        stream.depth = if step == stream.step { (4 * stream.depth).clamp(4, MOST_PAGES) } else { 0 };
        let ahead = |count: u64| address.wrapping_add(step.wrapping_mul(count));
        (stream.address, stream.step) = (ahead(stream.depth), step);
        if stream.depth > 0 || !has_time {
            return (1..=stream.depth).map(|count| page_of(ahead(count))).collect();
        }
        let start = address - address % NEIGHBOURHOOD_BYTES;
        let misses = self.misses.entry((site, start)).or_default();
        *misses |= 1 << (address % NEIGHBOURHOOD_BYTES / PAGE);
        // Large records, of which only the first page is used, never bring two misses so close.
        let is_dense = (1..=2).any(|distance| *misses & (*misses >> distance) != 0);
        let is_busy = misses.count_ones() >= MISSES_IN_BUSY_NEIGHBOURHOOD && is_dense;
        let length = if is_busy { NEIGHBOURHOOD_BYTES } else { 0 };
        (0..length).step_by(PAGE as usize).map(|offset| start + offset).collect()
    }
}

#[test]
fn even_steps_are_followed_further_and_further() {
    let mut read_ahead = ReadAhead::default();
    let depths =
        [1, 2, 3, 8, 25, 3].map(|step| read_ahead.after_miss(0, (1 << 20) + step * 8000, false).len());
    assert_eq!(depths, [0, 0, 4, 16, 32, 0]);
}

#[test]
fn a_neighbourhood_is_copied_once_it_is_busy() {
    let mut read_ahead = ReadAhead::default();
    assert_eq!(
        [1, 9, 25, 27, 40].map(|page| read_ahead.after_miss(0, page * PAGE, true).len()),
        [0, 0, 0, 32, 0]
    );
}
