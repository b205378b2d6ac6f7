//! Shares a thread's CPU time, which the kernel knows exactly, among the stacks that stops have seen.
//!
//! Stops say *where*, but not fairly *how much*. An interrupt takes a few microseconds to reach a running thread,
//! and any system call that ends meanwhile takes the stop, so stops favour the kernel. The amounts come from elsewhere:
//!
//! - With a timer on user code, kernel time is the CPU time that its samples do not cover.
//! - With stops alone, their own split between user and kernel stands, unless it gives the kernel clearly more
//!   than the kernel's coarser tick counts do. The excess was user code just before those kernel entries, and
//!   stays with them: spreading it over the other stops would charge it to code far from any system call.

use whyslow_profile::{Sample, SampleMode, StackId};
use whyslow_sys::wait::Usage;

use crate::MILLISECOND_NS;

/// How long observations are gathered before they are weighed.
pub(super) const WINDOW_NS: u64 = 200 * MILLISECOND_NS;
/// Less than this is rounding: each CPU's timer holds up to a period that has not yet become a sample.
const MIN_DEBT_NS: u64 = 4 * MILLISECOND_NS;
/// Below this share of kernel time, a thread is not worth stopping.
const MIN_KERNEL_SHARE: f64 = 0.03;
/// The slowest usual scheduler tick, and the unit of /proc's times.
const TICK_NS: f64 = 10e6;
const MIN_TICKS: f64 = 15.0;

/// What one stop saw. The weight is only relative to that of the others.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub sample: Sample,
    /// The sample's stack without the frames that stand for the kernel.
    pub user_stack: StackId,
}

/// Weighed samples, and time that none of them can stand for.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Payment {
    pub samples: Vec<Sample>,
    /// User time that stops in the kernel took from the code just before it. Each has the user stack.
    pub near_kernel: Vec<Sample>,
    pub unseen_user_ns: u64,
    pub unseen_kernel_ns: u64,
}

fn weight(observations: &[Observation], mode: SampleMode) -> u64 {
    observations.iter().filter(|seen| seen.sample.mode == mode).map(|seen| seen.sample.weight_ns).sum()
}

/// The observations of one mode, scaled to `total_ns` together.
fn share_out(
    observations: &[Observation],
    mode: SampleMode,
    total_ns: f64,
) -> impl Iterator<Item = Observation> {
    let scale = total_ns / weight(observations, mode) as f64;
    let scaled = move |seen: &Observation| Observation {
        sample: Sample { weight_ns: (seen.sample.weight_ns as f64 * scale) as u64, ..seen.sample },
        ..*seen
    };
    observations
        .iter()
        .filter(move |seen| seen.sample.mode == mode)
        .map(scaled)
        .filter(|seen| seen.sample.weight_ns > 0)
}

/// Holds the stops' split between user and kernel against the kernel's tick counts, for one thread or for all.
#[derive(Default)]
pub(super) struct TickCheck {
    /// The latest counts, from when watching began.
    pub ticked: Usage,
    total_ns: f64,
    seen_kernel_ns: f64,
    allowed_kernel_ns: f64,
}

impl TickCheck {
    fn ticks(&self) -> f64 {
        self.ticked.total_ns() as f64 / TICK_NS
    }

    fn kernel_share(&self) -> f64 {
        self.ticked.system_ns as f64 / TICK_NS / self.ticks().max(1.0)
    }

    /// How much of `seen_kernel_ns`, out of a further `total_ns`, to believe.
    fn allow(&mut self, seen_kernel_ns: f64, total_ns: f64) -> f64 {
        self.total_ns += total_ns;
        self.seen_kernel_ns += seen_kernel_ns;
        let (share, ticks) = (self.kernel_share(), self.ticks());
        let margin = (share * (1.0 - share) / ticks).sqrt() + 1.0 / ticks;
        let is_biased = ticks > 0.0 && self.seen_kernel_ns > (share + margin) * self.total_ns;
        let limit_ns = if is_biased { share * self.total_ns - self.allowed_kernel_ns } else { f64::MAX };
        let allowed_ns = limit_ns.clamp(0.0, seen_kernel_ns);
        self.allowed_kernel_ns += allowed_ns;
        allowed_ns
    }
}

/// For a thread that is sampled by stops alone. Times count from when watching began.
#[derive(Default)]
pub(super) struct StopLedger {
    paid_ns: u64,
    pub own: TickCheck,
}

impl StopLedger {
    /// Time is carried over until a stop sees some. `all` stands in while the thread has too few ticks of its own.
    pub fn settle(
        &mut self,
        observations: &[Observation],
        on_cpu_ns: u64,
        all: &mut TickCheck,
        is_last: bool,
    ) -> Payment {
        let due_ns = on_cpu_ns.saturating_sub(self.paid_ns);
        let has_own_ticks = self.own.ticks() >= MIN_TICKS || self.own.ticks() >= all.ticks();
        let (user_ns, kernel_ns) =
            (weight(observations, SampleMode::User), weight(observations, SampleMode::Kernel));
        if user_ns + kernel_ns == 0 {
            let unseen_ns = if is_last && (due_ns >= MIN_DEBT_NS || self.paid_ns == 0) { due_ns } else { 0 };
            let unseen_kernel_ns =
                (unseen_ns as f64 * if has_own_ticks { &self.own } else { &*all }.kernel_share()) as u64;
            return Payment {
                unseen_kernel_ns,
                unseen_user_ns: unseen_ns - unseen_kernel_ns,
                ..Payment::default()
            };
        }
        self.paid_ns += due_ns;
        let seen_kernel_ns = due_ns as f64 * kernel_ns as f64 / (user_ns + kernel_ns) as f64;
        let [by_own, by_all] = [&mut self.own, all].map(|check| check.allow(seen_kernel_ns, due_ns as f64));
        let kernel_due_ns = if has_own_ticks { by_own } else { by_all };

        let in_user = share_out(observations, SampleMode::User, due_ns as f64 - seen_kernel_ns);
        let in_kernel = share_out(observations, SampleMode::Kernel, kernel_due_ns);
        let near_kernel = share_out(observations, SampleMode::Kernel, seen_kernel_ns - kernel_due_ns);
        Payment {
            samples: in_user.chain(in_kernel).map(|seen| seen.sample).collect(),
            near_kernel: near_kernel
                .map(|seen| Sample {
                    stack: seen.user_stack,
                    mode: SampleMode::User,
                    inferred: true,
                    ..seen.sample
                })
                .collect(),
            ..Payment::default()
        }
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
    pub fn settle(&mut self, observations: &[Observation], can_wait: bool) -> Payment {
        let mut payment = Payment::default();
        let due_ns = self.known.1.saturating_sub(self.paid_ns);
        let was_looking = self.was_busy;
        self.was_busy = self.is_busy();
        self.settled = self.known;
        let is_seen = weight(observations, SampleMode::Kernel) > 0;
        if is_seen || (due_ns >= MIN_DEBT_NS && (was_looking || !self.was_busy || !can_wait)) {
            self.paid_ns += due_ns;
            payment
                .samples
                .extend(share_out(observations, SampleMode::Kernel, due_ns as f64).map(|seen| seen.sample));
            payment.unseen_kernel_ns = if is_seen { 0 } else { due_ns };
        }
        payment
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SampleMode::{Kernel, User};

    const MS: u64 = MILLISECOND_NS;

    fn seen(modes: &[SampleMode]) -> Vec<Observation> {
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
        modes.iter().map(sample).map(|sample| Observation { sample, user_stack: 0 }).collect()
    }

    /// User, kernel, near-kernel and unseen milliseconds.
    fn split(payment: &Payment) -> [u64; 4] {
        let sum =
            |samples: &[Sample], mode| samples.iter().filter(|s| s.mode == mode).map(|s| s.weight_ns).sum();
        let unseen_ns = payment.unseen_user_ns + payment.unseen_kernel_ns;
        [
            sum(&payment.samples, User),
            sum(&payment.samples, Kernel),
            sum(&payment.near_kernel, User),
            unseen_ns,
        ]
        .map(|ns| (ns + MS / 2) / MS)
    }

    #[test]
    fn stops_are_believed_unless_they_clearly_favour_the_kernel() {
        let settle = |modes: &[SampleMode], system_ms: u64| {
            let ticked = Usage { user_ns: (1000 - system_ms) * MS, system_ns: system_ms * MS };
            let check = || TickCheck { ticked, ..TickCheck::default() };
            let by_own = StopLedger { paid_ns: 0, own: check() }.settle(
                &seen(modes),
                1000 * MS,
                &mut TickCheck::default(),
                true,
            );
            assert_eq!(StopLedger::default().settle(&seen(modes), 1000 * MS, &mut check(), true), by_own);
            split(&by_own)
        };
        assert_eq!(settle(&[User, Kernel], 480), [500, 500, 0, 0]);
        assert_eq!(settle(&[User, User], 30), [1000, 0, 0, 0], "the stops' own cost");
        assert_eq!(settle(&[User, Kernel], 100), [500, 100, 400, 0]);
        assert_eq!(settle(&[], 400), [0, 0, 0, 1000]);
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
