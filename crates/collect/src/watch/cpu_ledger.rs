//! Shares a thread's CPU time, which the kernel knows exactly, among the stacks that stops have seen.
//!
//! Stops say *where*, but not fairly *how much*. An interrupt takes a few microseconds to reach a running thread,
//! and any system call that ends meanwhile takes the stop, so stops favour the kernel. The amounts come from elsewhere:
//!
//! - With a timer on user code, kernel time is the CPU time that its samples do not cover.
//! - With stops alone, their own split between user and kernel stands, unless it gives the kernel clearly more
//!   than the kernel's coarser tick counts do.

use whyslow_profile::{Sample, SampleMode};

use crate::MILLISECOND_NS;

/// How long observations are gathered before they are weighed.
pub(super) const WINDOW_NS: u64 = 200 * MILLISECOND_NS;
/// Less than this is rounding: each CPU's timer holds up to a period that has not yet become a sample.
const MIN_DEBT_NS: u64 = 4 * MILLISECOND_NS;
/// Below this share of kernel time, a thread is not worth stopping.
const MIN_KERNEL_SHARE: f64 = 0.03;
/// The slowest usual scheduler tick, and the unit of /proc's times.
const TICK_NS: f64 = 10e6;

/// Weighed samples, and time that none of them can stand for.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Payment {
    pub samples: Vec<Sample>,
    pub unseen_user_ns: u64,
    pub unseen_kernel_ns: u64,
}

impl Payment {
    /// Scales the observations of one mode to `total_ns`.
    fn share_out(&mut self, observations: &[Sample], mode: SampleMode, total_ns: u64) {
        let weight_ns = weight(observations, mode);
        match mode {
            SampleMode::User if weight_ns == 0 => self.unseen_user_ns = total_ns,
            SampleMode::Kernel if weight_ns == 0 => self.unseen_kernel_ns = total_ns,
            _ if total_ns == 0 => {}
            _ => {
                let scale = |sample: &Sample| Sample {
                    weight_ns: (sample.weight_ns as f64 * total_ns as f64 / weight_ns as f64) as u64,
                    ..*sample
                };
                self.samples.extend(observations.iter().filter(|sample| sample.mode == mode).map(scale));
            }
        }
    }
}

fn weight(observations: &[Sample], mode: SampleMode) -> u64 {
    observations.iter().filter(|sample| sample.mode == mode).map(|sample| sample.weight_ns).sum()
}

/// For a thread that is sampled by stops alone. Times count from when watching began.
#[derive(Default)]
pub(super) struct StopLedger {
    paid_ns: u64,
    paid_kernel_ns: u64,
    seen_kernel_ns: f64,
}

impl StopLedger {
    /// `ticked` is the user and the system time by the kernel's ticks.
    pub fn settle(&mut self, observations: &[Sample], on_cpu_ns: u64, ticked: (u64, u64)) -> Payment {
        let mut payment = Payment::default();
        let (user_ns, kernel_ns) =
            (weight(observations, SampleMode::User), weight(observations, SampleMode::Kernel));
        if user_ns + kernel_ns == 0 {
            return payment;
        }
        let due_ns = on_cpu_ns.saturating_sub(self.paid_ns);
        let mut kernel_due_ns = due_ns as f64 * kernel_ns as f64 / (user_ns + kernel_ns) as f64;
        self.paid_ns += due_ns;
        self.seen_kernel_ns += kernel_due_ns;
        let ticks = (ticked.0 + ticked.1) as f64 / TICK_NS;
        let share = ticked.1 as f64 / TICK_NS / ticks;
        let margin = (share * (1.0 - share) / ticks).sqrt() + 1.0 / ticks;
        if ticks > 0.0 && self.seen_kernel_ns > (share + margin) * self.paid_ns as f64 {
            kernel_due_ns =
                (share * self.paid_ns as f64 - self.paid_kernel_ns as f64).clamp(0.0, kernel_due_ns);
        }
        self.paid_kernel_ns += kernel_due_ns as u64;
        payment.share_out(observations, SampleMode::Kernel, kernel_due_ns as u64);
        payment.share_out(observations, SampleMode::User, due_ns.saturating_sub(kernel_due_ns as u64));
        payment
    }
}

/// For a thread whose user code has a timer. Its samples arrive late, so its CPU time is compared with them only
/// up to a *mark* that they have all passed.
#[derive(Default)]
pub(super) struct KernelLedger {
    mark_time_ns: u64,
    mark_on_cpu_ns: u64,
    user_before_mark_ns: u64,
    user_after_mark_ns: u64,
    /// CPU time and kernel time up to the mark before, and up to the last settlement.
    known: (u64, u64),
    settled: (u64, u64),
    paid_ns: u64,
    was_busy: bool,
}

impl KernelLedger {
    pub fn count_user_sample(&mut self, time_ns: u64, weight_ns: u64) {
        *(if time_ns <= self.mark_time_ns {
            &mut self.user_before_mark_ns
        } else {
            &mut self.user_after_mark_ns
        }) += weight_ns;
    }

    /// Takes a fresh reading, given that every sample up to `samples_until_ns` has been counted.
    pub fn read(&mut self, time_ns: u64, on_cpu_ns: u64, samples_until_ns: u64) {
        if self.mark_time_ns <= samples_until_ns {
            self.known = (self.mark_on_cpu_ns, self.mark_on_cpu_ns.saturating_sub(self.user_before_mark_ns));
            self.user_before_mark_ns += std::mem::take(&mut self.user_after_mark_ns);
            (self.mark_time_ns, self.mark_on_cpu_ns) = (time_ns, on_cpu_ns);
        }
    }

    fn is_busy(&self) -> bool {
        let (cpu_ns, kernel_ns) =
            (self.known.0.saturating_sub(self.settled.0), self.known.1.saturating_sub(self.paid_ns));
        kernel_ns >= MIN_DEBT_NS && kernel_ns as f64 > cpu_ns as f64 * MIN_KERNEL_SHARE
    }

    /// Whether the thread has enough kernel time to be worth stopping.
    pub fn wants_stops(&self) -> bool {
        self.was_busy || self.is_busy()
    }

    /// Time that no stop saw is carried over while more stops may yet see it.
    pub fn settle(&mut self, observations: &[Sample], can_wait: bool) -> Payment {
        let mut payment = Payment::default();
        let due_ns = self.known.1.saturating_sub(self.paid_ns);
        let was_looking = self.was_busy;
        self.was_busy = self.is_busy();
        self.settled = self.known;
        let is_seen = weight(observations, SampleMode::Kernel) > 0;
        if is_seen || (due_ns >= MIN_DEBT_NS && (was_looking || !self.was_busy || !can_wait)) {
            self.paid_ns += due_ns;
            payment.share_out(observations, SampleMode::Kernel, due_ns);
        }
        payment
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SampleMode::{Kernel, User};

    const MS: u64 = MILLISECOND_NS;

    fn seen(modes: &[SampleMode]) -> Vec<Sample> {
        let sample = |mode: &SampleMode| Sample {
            time_ns: 0,
            weight_ns: MS,
            thread: 0,
            stack: 0,
            cpu: 0,
            mode: *mode,
            truncated: false,
            inferred: false,
        };
        modes.iter().map(sample).collect()
    }

    /// User, kernel, unseen user and unseen kernel milliseconds.
    fn split(payment: &Payment) -> [u64; 4] {
        let all = [
            weight(&payment.samples, User),
            weight(&payment.samples, Kernel),
            payment.unseen_user_ns,
            payment.unseen_kernel_ns,
        ];
        all.map(|ns| (ns + MS / 2) / MS)
    }

    #[test]
    fn stops_are_believed_unless_they_clearly_favour_the_kernel() {
        let settle = |modes: &[SampleMode], system_ms: u64| {
            split(&StopLedger::default().settle(
                &seen(modes),
                1000 * MS,
                ((1000 - system_ms) * MS, system_ms * MS),
            ))
        };
        assert_eq!(settle(&[User, Kernel], 480), [500, 500, 0, 0]);
        assert_eq!(settle(&[User, User], 30), [1000, 0, 0, 0], "the stops' own cost");
        assert_eq!(settle(&[User, Kernel], 100), [900, 100, 0, 0]);
        assert_eq!(settle(&[Kernel, Kernel], 400), [0, 400, 600, 0]);
    }

    #[test]
    fn samples_that_are_still_on_their_way_are_not_kernel_time() {
        let mut ledger = KernelLedger::default();
        ledger.read(100 * MS, 100 * MS, 0);
        ledger.read(104 * MS, 104 * MS, 90 * MS);
        assert!(!ledger.wants_stops());
        (0..60).for_each(|ms| ledger.count_user_sample(ms * MS, MS));
        ledger.count_user_sample(103 * MS, MS);
        ledger.read(108 * MS, 108 * MS, 105 * MS);
        assert!(ledger.wants_stops());
        assert_eq!(split(&ledger.settle(&seen(&[User]), true)), [0; 4], "carried over");
        assert_eq!(split(&ledger.settle(&seen(&[User, Kernel, Kernel]), true)), [0, 40, 0, 0]);
    }
}
