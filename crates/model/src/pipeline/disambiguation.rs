//! Guesses whether a load may run ahead of earlier stores whose addresses are not known yet.

use crate::core::{TICKS_PER_CYCLE, Ticks};

/// After a collision, a load is held back until it has run this often without one. Intel's and AMD's cores agree.
const CAUTIOUS_RUNS: u8 = 15;
/// A store's address may be this much later than a load's without the load having got ahead.
const SLACK: Ticks = 3 * TICKS_PER_CYCLE;
const LOADS: usize = 256;

pub enum Order {
    Free,
    /// It waits until then.
    Held(Ticks),
    /// It ran too early, which shows then. It is done again, with all that follows it.
    Violated(Ticks),
}

pub struct Disambiguation {
    caution: [u8; LOADS],
    /// When all stores so far have their addresses.
    all_addressed: Ticks,
}

impl Disambiguation {
    pub fn new() -> Self {
        Disambiguation { caution: [0; _], all_addressed: 0 }
    }

    #[inline]
    pub fn note_store(&mut self, addressed: Ticks) {
        self.all_addressed = self.all_addressed.max(addressed);
    }

    /// `source` is when the store that the load reads has its address, or 0.
    #[inline]
    pub fn order(&mut self, op: u32, ready: Ticks, source: Ticks) -> Order {
        let (caution, collides) = (&mut self.caution[op as usize % LOADS], source > ready + SLACK);
        let is_held = *caution > 0;
        *caution = if collides { CAUTIOUS_RUNS } else { caution.saturating_sub(1) };
        match (is_held, collides) {
            (true, _) if self.all_addressed > source => Order::Held(self.all_addressed),
            (false, true) => Order::Violated(source),
            _ => Order::Free,
        }
    }
}
