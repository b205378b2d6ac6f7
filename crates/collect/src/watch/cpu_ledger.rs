//! Shares a thread's CPU time, which the kernel knows exactly, among the stacks that were observed.
//!
//! Observations say *where*, but only roughly *how much*. The amounts come from elsewhere:
//!
//! - With a timer on user code, kernel time is the CPU time that its samples do not cover. It goes to the entries that
//!   probes have seen, as far as they can account for it. The rest waits a while for probes to find its entry.
//! - With stops alone, their own split between user and kernel stands, unless it gives the kernel clearly more than the
//!   kernel's tick counts do. That happens with interrupts, since any system call that ends while one is on its way takes
//!   the stop. The excess was user code just before those kernel entries, and stays with them: spreading it over the
//!   other stops would charge it to code far from any system call.

use whyslow_profile::{Sample, SampleMode, StackId};
use whyslow_sys::wait::Usage;

use crate::MILLISECOND_NS;

/// How long observations are gathered before they are weighed.
pub(super) const WINDOW_NS: u64 = 200 * MILLISECOND_NS;
/// Less than this is rounding: each CPU's timer holds up to a period that has not yet become a sample.
const MIN_DEBT_NS: u64 = 4 * MILLISECOND_NS;
/// Below this share of kernel time, a thread is not worth probing.
const MIN_KERNEL_SHARE: f64 = 0.03;
/// Probes miss part of the way into the kernel and out, and are few, so an entry may take this many times its estimate.
const PROBE_SLACK: f64 = 2.0;
/// What they do not take is kept for later, up to this much, which evens out the luck of a few probes.
const MOST_CREDIT_NS: u64 = 2 * WINDOW_NS;
/// Kernel time goes only to entries that were seen within this time of it.
const NEAR_NS: u64 = 2 * WINDOW_NS;
/// The slowest usual scheduler tick, and the unit of /proc's times.
const TICK_NS: f64 = 10e6;
const MIN_TICKS: f64 = 15.0;

/// What one stop or probe saw. The weight is only relative to that of the others.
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
    /// Each amount, with its time if that is not now.
    pub unseen: Vec<(SampleMode, u64, Option<u64>)>,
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
            let parts =
                [(SampleMode::Kernel, unseen_kernel_ns), (SampleMode::User, unseen_ns - unseen_kernel_ns)];
            let unseen =
                parts.into_iter().filter(|(_, ns)| *ns > 0).map(|(mode, ns)| (mode, ns, None)).collect();
            return Payment { unseen, ..Payment::default() };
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
    /// The kernel time of each of the latest windows that no entry has taken, with the window's middle.
    debts: Vec<(u64, u64)>,
    recent: Vec<Observation>,
    /// How much more the observations so far can account for.
    credit_ns: u64,
    settled_ns: u64,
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

    /// Whether the thread has enough kernel time to be worth probing.
    pub fn wants_observations(&self) -> bool {
        self.was_busy || self.is_busy()
    }

    /// Whether the entries seen so far leave kernel time over.
    pub fn is_unexplained(&self) -> bool {
        self.recent.is_empty() || !self.debts.is_empty()
    }

    /// Time that no probe saw is carried over while more probes may yet see it.
    pub fn settle(&mut self, observations: &[Observation], now_ns: u64, can_wait: bool) -> Payment {
        let mut payment = Payment::default();
        let due_ns = self.known.1.saturating_sub(self.paid_ns);
        self.was_busy = self.is_busy();
        self.settled = self.known;
        let since_ns = std::mem::replace(&mut self.settled_ns, now_ns).max(now_ns.saturating_sub(WINDOW_NS));
        let due_ns = if due_ns >= MIN_DEBT_NS || !observations.is_empty() { due_ns } else { 0 };
        self.paid_ns += due_ns;
        self.debts.push((due_ns, since_ns.midpoint(now_ns)));
        self.credit_ns += (weight(observations, SampleMode::Kernel) as f64 * PROBE_SLACK) as u64;
        self.recent.retain(|seen| seen.sample.time_ns + NEAR_NS > now_ns);
        self.recent.extend(observations);
        for (age, (debt_ns, time_ns)) in self.debts.iter_mut().rev().enumerate() {
            // A window's own observations come first, and keep their times.
            let is_own = age == 0 && !observations.is_empty();
            let payees = if is_own { observations } else { &self.recent };
            // The next window's may be of the entry that took this one's time.
            let can_pay = weight(payees, SampleMode::Kernel) > 0 && (is_own || age > 0 || !can_wait);
            let paid_ns = if can_pay { self.credit_ns.min(*debt_ns) } else { 0 };
            let samples = share_out(payees, SampleMode::Kernel, paid_ns as f64).map(|seen| seen.sample);
            let dated = |sample: Sample| if is_own { sample } else { Sample { time_ns: *time_ns, ..sample } };
            payment.samples.extend(samples.map(dated));
            (*debt_ns, self.credit_ns) = (*debt_ns - paid_ns, self.credit_ns - paid_ns);
        }
        self.credit_ns = self.credit_ns.min(MOST_CREDIT_NS);
        let is_over =
            |(debt_ns, time_ns): &mut (u64, u64)| *debt_ns == 0 || !can_wait || *time_ns + NEAR_NS < now_ns;
        let unseen = self.debts.extract_if(.., is_over).filter(|(debt_ns, _)| *debt_ns > 0);
        payment.unseen.extend(unseen.map(|(debt_ns, time_ns)| (SampleMode::Kernel, debt_ns, Some(time_ns))));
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
        let unseen_ns: u64 = payment.unseen.iter().map(|(_, ns, _)| ns).sum();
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
        assert!(!ledger.wants_observations());
        (0..60).for_each(|ms| ledger.count_user_sample(ms * MS, MS));
        ledger.count_user_sample(103 * MS, MS);
        ledger.read(108 * MS, 108 * MS, 105 * MS);
        assert!(ledger.wants_observations());
        assert_eq!(split(&ledger.settle(&[], 110 * MS, true)), [0; 4], "carried over");
        let payment = ledger.settle(&seen(&[Kernel; 5]), 310 * MS, true);
        assert_eq!(split(&payment), [0, 10, 0, 0], "all that they account for");
        assert!(ledger.is_unexplained());
        assert_eq!(
            split(&ledger.settle(&[], 510 * MS, true)),
            [0, 0, 0, 30],
            "too long ago for a later entry"
        );
    }
}
