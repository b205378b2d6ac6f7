//! Decides when the next burst is due, and how long its pause may be.
//!
//! Pauses are earned by the time for which the program runs, so a short run and a long one are slowed alike, and
//! bursts are spread over the phases. Earning slows down as the mean rate becomes certain, and returns to full speed
//! when samples fall in code that no trace has seen.

use std::ops::RangeInclusive;

use crate::MILLISECOND_NS;

/// Timing a thread and refilling its caches cost it time too, so pauses get only part of the budget.
const USUAL_SHARE: f64 = 0.68;
/// New code may borrow, up to this part.
const BORROWING_SHARE: f64 = 0.8;
/// A service pays more for each pause, in requests that queue up.
const ATTACHED_SHARE: f64 = 0.55;
/// Shorter pauses give traces that can rarely be timed.
const SHORTEST_PAUSE_NS: u64 = 12 * MILLISECOND_NS;
const LONGEST_PAUSE_NS: u64 = 25 * MILLISECOND_NS;
/// Leaves room to stay under 10 ms when a pause overruns.
const ATTACHED_PAUSE_NS: u64 = 8 * MILLISECOND_NS;
/// A thread that reaches this many pages in a burst lives on the shared cache, and loses about this share of the
/// pause again to winning that back.
const CACHE_BOUND_PAGES: usize = 512;
const REFILL_SHARE: f64 = 0.7;
/// A trace of this much of the thread's time can be timed. A longer one only takes longer to digest, unless the
/// thread lives on the shared cache and is slow to warm up.
const TRACED_NS: f64 = 3e6;
const TRACE_INSTRUCTIONS: RangeInclusive<u64> = 4_000_000..=16_000_000;
/// Past this relative standard error of the mean rate, more bursts add little.
const TIGHT_ERROR: f64 = 0.02;
const FEWEST_TO_JUDGE: f64 = 40.0;
const SLOWEST_PACE: f64 = 0.01;

#[derive(Default)]
pub(super) struct Budget {
    fraction: f64,
    is_launched: bool,
    /// The clock and the total of pauses at the last `advance`.
    last: Option<(u64, u64)>,
    running_ns: u64,
    credit_ns: f64,
    /// A moving average over the latest user samples.
    untraced_share: f64,
    /// The count, sum and sum of squares of the measured rates.
    rates: [f64; 3],
    latest_pages: usize,
}

impl Budget {
    pub fn new(percent: f64, is_launched: bool) -> Self {
        Self { fraction: percent / 100.0, is_launched, ..Self::default() }
    }

    pub fn count_sample(&mut self, is_traced: bool) {
        self.untraced_share += (f64::from(u8::from(!is_traced)) - self.untraced_share) / 8.0;
    }

    pub fn count_burst(&mut self, rate: Option<f64>) {
        if let Some(rate) = rate {
            self.rates = [self.rates[0] + 1.0, self.rates[1] + rate, self.rates[2] + rate * rate];
        }
        self.untraced_share = 0.0;
    }

    /// Charges for what a burst that copied this many pages costs the thread afterwards.
    pub fn count_pages(&mut self, pages: usize) {
        self.latest_pages = pages;
        if pages >= CACHE_BOUND_PAGES {
            self.credit_ns -= self.pause_ns() as f64 * REFILL_SHARE;
        }
    }

    pub fn instructions(&self) -> u64 {
        let ([count, sum, _], (fewest, most)) = (self.rates, TRACE_INSTRUCTIONS.into_inner());
        if count == 0.0 || self.latest_pages >= CACHE_BOUND_PAGES {
            most
        } else {
            ((sum / count * TRACED_NS) as u64).clamp(fewest, most)
        }
    }

    /// The share of the full rate of bursts that is still worth taking.
    fn pace(&self) -> f64 {
        let [count, sum, squares] = self.rates;
        if count < FEWEST_TO_JUDGE {
            return 1.0;
        }
        let squared_error = (squares * count / (sum * sum) - 1.0) / count;
        (squared_error / TIGHT_ERROR.powi(2))
            .max(FEWEST_TO_JUDGE / count / 4.0)
            .max(self.untraced_share.powi(2))
            .clamp(SLOWEST_PACE, 1.0)
    }

    /// `paused_ns` is by how much bursts have delayed the program so far.
    pub fn advance(&mut self, now_ns: u64, paused_ns: u64, is_running: bool) {
        let (last_ns, last_paused_ns) = self.last.replace((now_ns, paused_ns)).unwrap_or((now_ns, paused_ns));
        let spent_ns = paused_ns - last_paused_ns;
        let ran_ns = if is_running { (now_ns - last_ns).saturating_sub(spent_ns) } else { 0 };
        self.running_ns += ran_ns;
        let earned_ns = ran_ns as f64
            * self.fraction
            * self.pace()
            * if self.is_launched { USUAL_SHARE } else { ATTACHED_SHARE };
        // Credit that cannot be spent at once would only bunch bursts together later.
        self.credit_ns = (self.credit_ns + earned_ns - spent_ns as f64).min(3.0 * self.pause_ns() as f64);
    }

    fn pause_ns(&self) -> u64 {
        if self.is_launched {
            (self.running_ns / 16).clamp(SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS)
        } else {
            ATTACHED_PAUSE_NS
        }
    }

    /// `None` if no burst is due.
    pub fn next_pause_ns(&self) -> Option<u64> {
        let (pause_ns, paused_ns) = (self.pause_ns(), self.last?.1);
        let can_borrow = self.is_launched
            && (paused_ns + pause_ns) as f64 <= self.running_ns as f64 * self.fraction * BORROWING_SHARE;
        (self.credit_ns >= pause_ns as f64
            || (self.untraced_share > 0.8 && can_borrow && self.credit_ns > -(pause_ns as f64)))
            .then_some(pause_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses that a steady program gets in `running_ms`, and their total as a share of that.
    fn simulate(mut budget: Budget, running_ms: u64, is_traced: bool) -> (Vec<u64>, f64) {
        let (mut pauses, mut paused_ns) = (Vec::new(), 0);
        for ms in 0..running_ms {
            budget.count_sample(is_traced);
            budget.advance(ms * MILLISECOND_NS + paused_ns, paused_ns, true);
            if let Some(pause_ns) = budget.next_pause_ns() {
                budget.count_burst(Some(if pauses.len() % 2 == 0 { 2.0 } else { 3.0 }));
                pauses.push(pause_ns);
                paused_ns += pause_ns;
            }
        }
        (pauses, paused_ns as f64 / (running_ms * MILLISECOND_NS) as f64)
    }

    #[test]
    fn the_budget_holds_for_any_length_of_run() {
        for running_ms in [5, 30, 100, 300, 3000] {
            assert!(simulate(Budget::new(50.0, true), running_ms, false).1 <= 0.4);
        }
        assert!(simulate(Budget::new(50.0, true), 300, true).0.len() >= 6);
        let (pauses, share) = simulate(Budget::new(5.0, false), 20_000, false);
        assert!(
            pauses.iter().all(|pause_ns| *pause_ns < 10 * MILLISECOND_NS) && (0.02..0.03).contains(&share)
        );
    }

    #[test]
    fn a_long_run_is_eased_off_unless_it_meets_new_code() {
        assert!(simulate(Budget::new(50.0, true), 3_600_000, true).1 < 0.03);
        assert!(simulate(Budget::new(50.0, true), 100_000, false).1 > 0.25);
    }
}
