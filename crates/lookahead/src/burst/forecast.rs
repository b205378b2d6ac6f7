//! Foretells from a process's latest traces which pages its next one will touch.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use crate::engine::{PAGE_BYTES, page_of};

/// Pages that two traces in a row touched are likelier than older ones, and so on: each count has a hit rate of its own.
const CLASSES: usize = 2 * (u8::BITS as usize + 1);
/// A page that is copied with others takes about this share of the time of one that the run has to ask for.
const WORTH_COPYING: f32 = 0.3;
/// Without a run in the pause, one missing page that is stored to spoils the trace.
const WORTH_GUARDING: f32 = 0.03;
const MOST_NEIGHBOURS: usize = 32;

#[derive(Clone, Copy, Default)]
struct History {
    /// A bit for each of the latest traces that touched the page, the latest lowest.
    touches: u8,
    is_stored: bool,
}

impl History {
    fn class(self) -> usize {
        2 * self.touches.count_ones() as usize + usize::from(self.touches & 1)
    }
}

/// Pages by address, each with whether it will be stored to.
pub type PageList = Vec<(u64, bool)>;

pub fn addresses(pages: &PageList) -> Vec<u64> {
    pages.iter().map(|(page, _)| *page).collect()
}

pub struct Forecast {
    pages: FxHashMap<u64, History>,
    hit_rates: [f32; CLASSES],
    /// Likeliest first.
    likely: PageList,
    stored: PageList,
}

impl Default for Forecast {
    fn default() -> Self {
        Self {
            pages: FxHashMap::default(),
            hit_rates: [0.5; CLASSES],
            likely: Vec::new(),
            stored: Vec::new(),
        }
    }
}

impl Forecast {
    pub fn learn(&mut self, footprint: &Footprint) {
        let mut tallies = [(0u32, 0u32); CLASSES];
        self.pages.retain(|page, history| {
            let (hits, all) = &mut tallies[history.class()];
            (*hits, *all) = (*hits + u32::from(footprint.pages.contains_key(page)), *all + 1);
            history.touches <<= 1;
            history.touches != 0
        });
        for (rate, (hits, all)) in self.hit_rates.iter_mut().zip(tallies).filter(|(_, (_, all))| *all > 0) {
            *rate += (hits as f32 / all as f32 - *rate) / 2.0;
        }
        for (page, used) in &footprint.pages {
            let history = self.pages.entry(*page).or_default();
            *history =
                History { touches: history.touches | 1, is_stored: history.is_stored || used.is_stored() };
        }
        let ranked = |is_wanted: &dyn Fn(History, f32) -> bool| {
            let mut pages: Vec<_> = self.pages.iter().map(|(page, history)| (*page, *history)).collect();
            pages.retain(|(_, history)| is_wanted(*history, self.hit_rates[history.class()]));
            pages.sort_unstable_by_key(|(page, history)| (Reverse(history.class()), *page));
            pages.into_iter().map(|(page, history)| (page, history.is_stored)).collect()
        };
        (self.likely, self.stored) = (
            ranked(&|_, rate| rate >= WORTH_COPYING),
            ranked(&|history, rate| history.is_stored && rate >= WORTH_GUARDING),
        );
    }

    /// Up to `most` pages that a run will probably touch.
    pub fn likely(&self, sp: u64, most: usize) -> PageList {
        with_stack(&self.likely, sp, most)
    }

    /// The pages that a run is likeliest to store to, the stack's first.
    pub fn most_stored(&self, sp: u64) -> Vec<u64> {
        [page_of(sp)].into_iter().chain(self.stored.iter().map(|(page, _)| *page)).collect()
    }

    /// Up to `most` pages that a run may store to.
    pub fn stored(&self, sp: u64, most: usize) -> PageList {
        // Stacks and buffers grow into the next page, and a few more cost next to nothing.
        let beside = |&(page, _): &(u64, bool)| {
            [page.wrapping_add(PAGE_BYTES as u64), page.wrapping_sub(PAGE_BYTES as u64)]
        };
        let neighbours = self
            .stored
            .iter()
            .flat_map(beside)
            .filter(|page| !self.pages.get(page).is_some_and(|history| history.is_stored));
        let ranked =
            self.stored.iter().copied().chain(neighbours.take(MOST_NEIGHBOURS).map(|page| (page, true)));
        with_stack(&Vec::from_iter(ranked.take(most)), sp, most)
    }
}

fn with_stack(ranked: &[(u64, bool)], sp: u64, most: usize) -> PageList {
    let stack = [-1, 0, 1].map(|page: i64| (page_of(sp).wrapping_add_signed(page * PAGE_BYTES as i64), true));
    let mut pages: PageList = stack.iter().chain(ranked.iter().take(most)).copied().collect();
    pages.sort_by_key(|(page, _)| *page);
    pages.dedup_by_key(|(page, _)| *page);
    pages
}
