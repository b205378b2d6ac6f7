//! Notices an operand that moves through memory by even steps, so that its next pages can be copied together.

use rustc_hash::FxHashMap;

use super::layout::PAGE;
use super::pages::page_of;

const MOST_PAGES: u64 = 32;
/// Less than this is no wider than the steps within a page, which move the place of each first access.
const SLACK_BYTES: u64 = 256;

#[derive(Default)]
struct Stream {
    address: u64,
    step: u64,
    depth: u64,
}

#[derive(Default)]
pub struct ReadAhead(FxHashMap<u32, Stream>);

impl ReadAhead {
    /// Takes an address for which the operand at `site` found no page. Returns the pages that it may want next.
    pub fn after_miss(&mut self, site: u32, address: u64) -> Vec<u64> {
        let stream = self.0.entry(site).or_default();
        let step = address.wrapping_sub(stream.address);
        let distance = |a: u64, b: u64| (a.wrapping_sub(b) as i64).unsigned_abs();
        let step = [PAGE, PAGE.wrapping_neg()]
            .into_iter()
            .find(|page| distance(step, *page) < SLACK_BYTES)
            .unwrap_or(step);
        stream.depth = if step == stream.step { (4 * stream.depth).clamp(4, MOST_PAGES) } else { 0 };
        let ahead = |count: u64| address.wrapping_add(step.wrapping_mul(count));
        (stream.address, stream.step) = (ahead(stream.depth), step);
        (1..=stream.depth).map(|count| page_of(ahead(count))).collect()
    }
}

#[test]
fn even_steps_are_followed_further_and_further() {
    let mut read_ahead = ReadAhead::default();
    let depths = [1, 2, 3, 8, 25, 3].map(|step| read_ahead.after_miss(0, (1 << 20) + step * 8000).len());
    assert_eq!(depths, [0, 0, 4, 16, 32, 0]);
}
