//! Decides where the lines that a trace touches for the first time are most likely to be.
//!
//! That depends on how much data the program cycles through, which is at least the pages of the whole trace.
//! - Scattered accesses sample those data: the rarer it is for one to land on a page that was seen before, the more
//!   pages there must be.
//!   If they come back to the same line whenever they come back to a page, the rest of each page is not in use.
//!   An operand that reads on in the page that another has just entered, as in a record of two lines, goes with that one.
//! - A stream that is still reaching new pages when the trace ends is taken to run through its whole mapping.

use rustc_hash::FxHashMap;

use super::data::{Level, Prefetch, Spread, Translation, chance};
use super::{Access, LINE_BYTES, PAGE_BYTES};
use crate::Surroundings;
use crate::core::Sizes;

const FEWEST_RETURNS: f64 = 20.0;
/// How much more of a shared L3 a program may get than it did when that was measured.
const MOST_L3_RATIO: f64 = 8.0;

#[derive(Default)]
struct Touches {
    all: f64,
    on_known_pages: f64,
    prefetched: f64,
    /// Misses of lines that were seen before.
    returns: f64,
}

/// For each access, the site whose pattern chose its page: mostly its own.
fn leading_sites(accesses: &[Access]) -> Vec<u32> {
    let (mut page, mut leader) = (None, 0);
    let lead = |access: &Access| {
        if !access.outcome.is_new_line {
            return access.site;
        }
        if page.replace(access.address / PAGE_BYTES) != page {
            leader = access.site;
        }
        leader
    };
    accesses.iter().map(lead).collect()
}

/// `is_growing`: the trace reached new pages up to its end.
pub fn place(
    accesses: &mut [Access],
    surroundings: &Surroundings,
    is_growing: bool,
    spread: Spread,
    sizes: &Sizes,
) {
    let mut by_site = FxHashMap::<u32, Touches>::default();
    let leaders = leading_sites(accesses);
    for (access, leader) in accesses.iter().zip(&leaders) {
        if access.outcome.level == Level::L1 || *leader != access.site {
            continue;
        }
        let touches = by_site.entry(access.site).or_default();
        if !access.outcome.is_new_line {
            touches.returns += 1.0;
            continue;
        }
        touches.all += 1.0;
        touches.on_known_pages += f64::from(u8::from(!access.outcome.is_new_page));
        touches.prefetched += f64::from(u8::from(access.outcome.prefetch != Prefetch::None));
    }
    let traced_bytes = surroundings.pages as f64 * PAGE_BYTES as f64;
    for (access, leader) in accesses.iter_mut().zip(&leaders) {
        let mapped_bytes = match access.outcome.level {
            Level::L1 => 0.0,
            _ => surroundings.mapped_bytes(access.address).unwrap_or(0) as f64,
        };
        let spanned = |bytes: f64| (bytes * spread.span_per_page).min(mapped_bytes).max(bytes);
        (access.extent_bytes, access.spanned_bytes) = (traced_bytes, spanned(traced_bytes));
        (access.nearest, access.farthest) = (access.outcome.level, access.outcome.level);
        let Some(touches) = by_site.get(leader).filter(|_| access.outcome.is_new_line) else {
            continue;
        };
        let is_sparse = touches.returns >= FEWEST_RETURNS
            && touches.on_known_pages < touches.returns.min(touches.all) / 10.0;
        let estimate = if touches.prefetched > touches.all / 2.0 {
            if is_growing { mapped_bytes } else { traced_bytes }
        } else if is_sparse {
            traced_bytes * (1.0 + touches.all / touches.returns)
        } else {
            traced_bytes * (touches.all + 1.0) / (touches.on_known_pages + 1.0)
        };
        let most_bytes = traced_bytes + mapped_bytes;
        let bytes = estimate.clamp(traced_bytes, most_bytes);
        let draw = chance(access.address / LINE_BYTES);
        let used_bytes = if is_sparse { bytes * spread.density } else { bytes };
        let holds = |kib: usize, bytes: f64| draw * bytes <= (kib * 1024) as f64;
        (access.extent_bytes, access.spanned_bytes) = (bytes, spanned(bytes));
        access.outcome.level = if used_bytes <= (sizes.l2_kib * 1024) as f64 {
            Level::L2
        } else if holds(sizes.l3_kib, used_bytes) {
            Level::L3
        } else {
            Level::Dram
        };
        // Only new lines on known pages measure the data; anything else is a guess, which time may overrule.
        let is_measured =
            !is_sparse && touches.prefetched <= touches.all / 2.0 && touches.on_known_pages >= FEWEST_RETURNS;
        let is_beyond_caches = is_measured && bytes > MOST_L3_RATIO * (sizes.l3_kib * 1024) as f64;
        access.nearest = if is_beyond_caches { access.outcome.level } else { Level::L2 };
        // Neighbours can take any of a shared cache.
        access.farthest = if !is_sparse && most_bytes > (sizes.l2_kib * 2048) as f64 {
            Level::Dram
        } else {
            access.outcome.level
        };
        if access.outcome.is_new_page
            && access.outcome.translation == Translation::Walk
            && holds(sizes.tlb_entries * PAGE_BYTES as usize / 1024, bytes)
        {
            access.outcome.translation = Translation::SecondLevel;
        }
    }
}
