//! Decides when the next burst is due, and how long it may be.
//!
//! A burst costs the program a pause, and costs us CPU time. Both are earned by the time for which the program runs, so
//! bursts are spread over its phases. Earning is quick at first, so that a short run has enough bursts for a diagnosis.
//! It slows down in a long run, but less so while samples fall in code that no trace has seen.
//!
//! Summing up and modelling a trace take several times as long as the rest. So bursts with those *details* have an allowance
//! of their own, and the bursts in between only time the thread.

use std::time::Duration;

use whyslow_lookahead::BurstLimits;

use crate::MILLISECOND_NS;

/// Our CPU time may be this many times the program's delay.
const CPU_PER_DELAY: f64 = 6.0;
const DETAILS_SHARE: f64 = 0.7;
/// Bringing about a stop, and timing the thread, delay it by about this much besides the pause.
const STOP_NS: f64 = 200e3;
/// A budget of up to this many percent has the shortest bursts. They grow with a larger one.
const PERCENT_OF_SHORTEST: f64 = 5.0;
/// Leaves room to stay under 2 ms.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1800);
const SHORTEST_AFTERMATH: Duration = Duration::from_millis(3);
/// Only a trace that comes back to its pages shows how many they are, and copying thousands takes this long.
const AFTERMATH_FOR_DETAILS: Duration = Duration::from_millis(70);
const FEWEST_INSTRUCTIONS: f64 = 600_000.0;
const MOST_GROWTH: f64 = 12.0;
/// A service pays more for a pause, in requests that queue up.
const MOST_GROWTH_IF_ATTACHED: f64 = 4.0;
/// A run that ends before this is not worth starting the engine for.
const FIRST_BURST_NS: u64 = 50 * MILLISECOND_NS;
const QUICK_START_NS: u64 = 300 * MILLISECOND_NS;
const QUICK_PACE: f64 = 3.5;
const FULL_PACE_NS: f64 = 2e9;
const SLOWEST_PACE: f64 = 0.1;
const PACE_IN_NEW_CODE: f64 = 0.3;
/// Credit that cannot be spent at once would only bunch bursts together later.
const MOST_SAVED_NS: f64 = 2e6;
/// Debts are forgiven this often, when so much of the latest time is in hot code that no trace has seen.
const MOST_PARDONS: u32 = 2;
const UNSEEN_PHASE: f64 = 0.6;
/// With this much there, so many stops in other code are passed over in a run.
const UNSEEN_PART: f64 = 0.08;
const MOST_PASSES: u32 = 20;
const BETWEEN_PARDONS_NS: u64 = 250 * MILLISECOND_NS;

#[derive(Default)]
pub(super) struct Budget {
    percent: f64,
    is_launched: bool,
    /// The clock and the total of delays at the last `advance`.
    last: Option<(u64, u64)>,
    running_ns: u64,
    delay_credit_ns: f64,
    cpu_credit_ns: f64,
    details_credit_ns: f64,
    /// A moving average over the latest user samples.
    untraced_share: f64,
    /// The same for untraced code that samples keep falling in.
    unseen_hot_share: f64,
    /// The stops that were passed over.
    passes: u32,
    pardons: u32,
    pardoned_ns: u64,
}

impl Budget {
    pub fn new(percent: f64, is_launched: bool) -> Self {
        Self { percent, is_launched, ..Self::default() }
    }

    /// `is_hot` says that one of the latest samples was in the same code.
    pub fn count_sample(&mut self, is_traced: bool, is_hot: bool) {
        self.untraced_share += (f64::from(u8::from(!is_traced)) - self.untraced_share) / 32.0;
        self.unseen_hot_share += (f64::from(u8::from(!is_traced && is_hot)) - self.unseen_hot_share) / 32.0;
    }

    /// Costly bursts in a program's set-up must not leave its main loop without any.
    fn pardon_for_new_phase(&mut self) {
        if self.running_ns > self.pardoned_ns + BETWEEN_PARDONS_NS && self.unseen_hot_share > UNSEEN_PHASE {
            self.pardon();
        }
    }

    /// Lets the next burst have details, whatever the last ones cost.
    pub fn pardon(&mut self) {
        if self.pardons < MOST_PARDONS && self.is_launched && !self.allows_details() {
            (self.pardons, self.pardoned_ns) = (self.pardons + 1, self.running_ns);
            self.details_credit_ns = CPU_PER_DELAY * MOST_SAVED_NS;
        }
    }

    /// `cpu_ns` is what the burst took of our own time.
    pub fn count_burst(&mut self, cpu_ns: u64, has_details: bool) {
        self.delay_credit_ns -= STOP_NS;
        *(if has_details { &mut self.details_credit_ns } else { &mut self.cpu_credit_ns }) -= cpu_ns as f64;
    }

    /// The rate of earning, as a multiple of the budget.
    fn pace(&self) -> f64 {
        if self.is_launched && self.running_ns < QUICK_START_NS {
            return QUICK_PACE;
        }
        let slowest = SLOWEST_PACE.max(PACE_IN_NEW_CODE * self.untraced_share);
        (FULL_PACE_NS / self.running_ns as f64).powf(1.5).clamp(slowest, 1.0)
    }

    /// `delay_ns` is by how much bursts have delayed the program so far.
    pub fn advance(&mut self, now_ns: u64, delay_ns: u64, is_running: bool) {
        let (last_ns, last_delay_ns) = self.last.replace((now_ns, delay_ns)).unwrap_or((now_ns, delay_ns));
        let spent_ns = delay_ns - last_delay_ns;
        let ran_ns = if is_running { (now_ns - last_ns).saturating_sub(spent_ns) } else { 0 };
        self.running_ns += ran_ns;
        let earned_ns = ran_ns as f64 * self.percent / 100.0 * self.pace();
        self.delay_credit_ns = (self.delay_credit_ns + earned_ns - spent_ns as f64).min(MOST_SAVED_NS);
        let (cpu_ns, most_ns) = (CPU_PER_DELAY * earned_ns, CPU_PER_DELAY * MOST_SAVED_NS);
        // The details get whatever the bursts themselves have no use for.
        let for_bursts_ns = (cpu_ns * (1.0 - DETAILS_SHARE)).min(MOST_SAVED_NS - self.cpu_credit_ns);
        self.cpu_credit_ns += for_bursts_ns;
        self.details_credit_ns = (self.details_credit_ns + cpu_ns - for_bursts_ns).min(most_ns);
        self.pardon_for_new_phase();
    }

    /// Whether to let a thread that has stopped in traced code run on, and wait for a stop in hot code that is not.
    pub fn passes_over(&mut self, is_traced: impl FnOnce() -> bool) -> bool {
        let passes = self.allows_details()
            && self.unseen_hot_share > UNSEEN_PART
            && self.passes < MOST_PASSES
            && is_traced();
        self.passes += u32::from(passes);
        passes
    }

    pub fn allows_details(&self) -> bool {
        self.details_credit_ns > 0.0
    }

    /// `None` if no burst is due.
    pub fn next_burst(&self) -> Option<BurstLimits> {
        let has_cpu = self.cpu_credit_ns > 0.0 || self.allows_details();
        let is_due = self.running_ns >= FIRST_BURST_NS && self.delay_credit_ns > 0.0 && has_cpu;
        let limits = limits(self.percent, self.is_launched);
        let least_aftermath = if self.allows_details() { AFTERMATH_FOR_DETAILS } else { Duration::ZERO };
        is_due.then_some(BurstLimits { aftermath: limits.aftermath.max(least_aftermath), ..limits })
    }
}

/// The longest that a process which we did not start is paused for under this budget.
pub fn longest_attached_pause(percent: f64) -> Duration {
    limits(percent, false).pause
}

fn limits(percent: f64, is_launched: bool) -> BurstLimits {
    let most_growth = if is_launched { MOST_GROWTH } else { MOST_GROWTH_IF_ATTACHED };
    let growth = (percent / PERCENT_OF_SHORTEST).clamp(1.0, most_growth);
    BurstLimits {
        instructions: (FEWEST_INSTRUCTIONS * growth) as u64,
        pause: SHORTEST_PAUSE.mul_f64(growth),
        aftermath: SHORTEST_AFTERMATH.mul_f64(growth),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bursts that a steady program gets in `running_ms` if each costs this much, and the shares of that time that
    /// go to pauses and to our CPU time.
    fn simulate(running_ms: u64, (pause_us, cpu_us): (u64, u64), is_traced: bool) -> (u64, f64, f64) {
        let (mut budget, mut bursts) = (Budget::new(2.0, true), 0);
        for ms in 0..running_ms {
            budget.count_sample(is_traced, false);
            budget.advance(ms * MILLISECOND_NS + bursts * pause_us * 1000, bursts * pause_us * 1000, true);
            if budget.next_burst().is_some() {
                budget.count_burst(cpu_us * 1000, budget.allows_details());
                bursts += 1;
            }
        }
        let share = |each_us: u64| (bursts * each_us) as f64 / (running_ms * 1000) as f64;
        (bursts, share(pause_us), share(cpu_us))
    }

    #[test]
    fn both_the_pauses_and_our_own_time_are_rationed() {
        assert!((0.02..0.026).contains(&simulate(2000, (1800, 1000), false).1));
        assert!((0.12..0.18).contains(&simulate(2000, (100, 20_000), false).2));
    }

    #[test]
    fn a_short_run_gets_enough_bursts_for_a_count_and_a_very_short_one_gets_none() {
        assert!(simulate(200, (1800, 10_000), false).0 >= 5);
        assert_eq!(simulate(45, (1800, 10_000), false).0, 0);
    }

    #[test]
    fn a_long_run_is_eased_off_but_less_in_new_code() {
        let [known, new] = [true, false].map(|is_traced| simulate(20_000, (1800, 10_000), is_traced).1);
        assert!(known < 0.006 && new > 1.2 * known && new < 0.008, "{known} {new}");
    }

    #[test]
    fn a_hot_loop_that_no_trace_has_seen_does_not_wait_for_old_debts() {
        let waits = |is_traced: bool, is_hot: bool| {
            let mut budget = Budget::new(2.0, true);
            budget.count_burst(200 * MILLISECOND_NS, true);
            for ms in 0..400 {
                budget.count_sample(is_traced, is_hot);
                budget.advance(ms * MILLISECOND_NS, 0, true);
            }
            !budget.allows_details()
        };
        assert_eq!([waits(false, true), waits(false, false), waits(true, true)], [false, true, true]);
    }

    #[test]
    fn only_some_stops_in_traced_code_are_passed_over_and_only_while_hot_code_is_unseen() {
        let passes = |unseen_every: u64, is_traced: bool| {
            let mut budget = Budget::new(2.0, true);
            for ms in 0..200 {
                budget.count_sample(ms % unseen_every != 0, true);
                budget.advance(ms * MILLISECOND_NS, 0, true);
            }
            (0..100).filter(|_| budget.passes_over(|| is_traced)).count()
        };
        assert_eq!([passes(4, true), passes(4, false), passes(1000, true)], [20, 0, 0]);
    }

    #[test]
    fn only_a_large_budget_has_long_pauses() {
        assert!(limits(5.0, true).pause < Duration::from_millis(2));
        assert!(limits(50.0, true).pause > Duration::from_millis(15));
        assert!(limits(5000.0, false).pause < Duration::from_millis(10));
    }
}
