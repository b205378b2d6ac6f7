//! Measures the timers that a program can read.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::own_process::{self, Placement};
use crate::{clock, procfs};

const COST_ROUNDS: usize = 9;
const READS_IN_A_ROUND: u64 = 200;
/// Longer than the slowest kernel's tick.
const STEP_WAIT_NS: u64 = 25_000_000;
const STEPS: usize = 100;
const EXCHANGES: u64 = 400;
/// On a busy machine an exchange can take a time slice.
const EXCHANGE_WAIT_NS: u64 = 30_000_000;
const SPINS_BEFORE_YIELDING: u32 = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Timer {
    pub name: &'static str,
    /// `wall` or `cpu`.
    pub measures: &'static str,
    /// Its unit, or what the kernel states.
    pub resolution_ns: f64,
    /// The smallest change that was seen between two readings.
    pub step_ns: Option<f64>,
    pub cost_ns: f64,
    /// Until 64 bits of its unit wrap around; for the kernel's clocks, 63.
    pub range_s: f64,
    /// `None` for CPU time, and with one CPU.
    pub across_cpus: Option<Agreement>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Agreement {
    /// The most by which a reading was behind an earlier one from another CPU. 0 if they agree.
    pub backwards_ns: f64,
    /// A larger offset between the CPUs would have been seen.
    pub within_ns: f64,
}

#[derive(Clone, Copy)]
enum Source {
    Clock(libc::clockid_t),
    Counter { hz: f64 },
}

impl Source {
    fn read(self) -> u64 {
        match self {
            Self::Clock(id) => clock::read(id),
            Self::Counter { .. } => clock::ticks(),
        }
    }

    fn unit_ns(self) -> f64 {
        match self {
            Self::Clock(_) => 1.0,
            Self::Counter { hz } => 1e9 / hz,
        }
    }

    fn resolution_ns(self) -> f64 {
        let Self::Clock(id) = self else { return self.unit_ns() };
        let mut time = clock::timespec(0);
        // SAFETY: `time` is a valid place to write to.
        unsafe { libc::clock_getres(id, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    }

    fn cost_ns(self) -> f64 {
        let round = |_| {
            let start_ns = clock::now_ns();
            (0..READS_IN_A_ROUND).for_each(|_| _ = std::hint::black_box(self.read()));
            clock::now_ns() - start_ns
        };
        (0..COST_ROUNDS).map(round).min().unwrap_or(0) as f64 / READS_IN_A_ROUND as f64
    }

    fn step_ns(self) -> Option<f64> {
        let end_ns = clock::own_cpu_ns() + STEP_WAIT_NS;
        let pairs = std::iter::repeat_with(|| std::array::from_fn::<_, 64, _>(|_| self.read()));
        let mut last = self.read();
        let readings = pairs.take_while(|_| clock::own_cpu_ns() < end_ns).flatten();
        let steps = readings.map(|now| now.saturating_sub(std::mem::replace(&mut last, now)));
        steps.filter(|step| *step > 0).take(STEPS).min().map(|step| step as f64 * self.unit_ns())
    }

    /// Two threads pass readings back and forth. Each finds the least by which its own is ahead of the one it got.
    fn compare(self, cpus: [u32; 2]) -> Option<Agreement> {
        let (turn, reading, end_ns) =
            (AtomicU64::new(0), AtomicU64::new(0), clock::now_ns() + EXCHANGE_WAIT_NS);
        let play = |side: u64| {
            let placement = Placement::on(own_process::tid(), cpus[side as usize]);
            let mut least = None;
            for own_turn in (side..EXCHANGES).step_by(2) {
                let mut spins = 0;
                while turn.load(Ordering::Acquire) < own_turn {
                    spins += 1;
                    if spins > SPINS_BEFORE_YIELDING {
                        std::thread::yield_now();
                    }
                }
                if placement.is_none()
                    || turn.load(Ordering::Acquire) >= EXCHANGES
                    || own_turn > 2 && clock::now_ns() > end_ns
                {
                    turn.store(EXCHANGES, Ordering::Release);
                    break;
                }
                let now = self.read();
                let ahead = now.wrapping_sub(reading.swap(now, Ordering::Relaxed)) as i64;
                turn.fetch_add(1, Ordering::Release);
                least = least.into_iter().chain((own_turn > 0).then_some(ahead)).min();
            }
            least.map(|ahead| ahead as f64 * self.unit_ns())
        };
        let (first, second) = std::thread::scope(|scope| {
            let other = std::thread::Builder::new().spawn_scoped(scope, || play(1)).ok()?;
            play(0).zip(other.join().ok()?)
        })?;
        Some(Agreement {
            backwards_ns: (-first.min(second)).max(0.0),
            within_ns: first.max(second).max(self.resolution_ns()),
        })
    }

    fn agreement(self, cpus: &[u32]) -> Option<Agreement> {
        let (first, others) = cpus.split_first()?;
        others.iter().filter_map(|other| self.compare([*first, *other])).reduce(|a, b| Agreement {
            backwards_ns: a.backwards_ns.max(b.backwards_ns),
            within_ns: a.within_ns.max(b.within_ns),
        })
    }
}

/// What the kernel's clocks are built on, such as `tsc`.
pub fn clock_source() -> Option<String> {
    let name =
        std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource").ok()?;
    Some(name.trim().into())
}

/// It takes some tens of milliseconds.
pub fn measure() -> Vec<Timer> {
    let counter_name = if cfg!(target_arch = "x86_64") { "rdtsc" } else { "cntvct_el0" };
    let counter = clock::ticks_hz().map(|hz| (counter_name, "wall", Source::Counter { hz }));
    let clocks = [
        ("CLOCK_MONOTONIC", "wall", libc::CLOCK_MONOTONIC),
        ("CLOCK_MONOTONIC_RAW", "wall", libc::CLOCK_MONOTONIC_RAW),
        ("CLOCK_MONOTONIC_COARSE", "wall", libc::CLOCK_MONOTONIC_COARSE),
        ("CLOCK_REALTIME", "wall", libc::CLOCK_REALTIME),
        ("CLOCK_THREAD_CPUTIME_ID", "cpu", libc::CLOCK_THREAD_CPUTIME_ID),
        ("CLOCK_PROCESS_CPUTIME_ID", "cpu", libc::CLOCK_PROCESS_CPUTIME_ID),
    ];
    let mut cpus = procfs::online_cpus();
    cpus.retain(|cpu| Placement::on(own_process::tid(), *cpu).is_some());
    let timer = |(name, measures, source): (&'static str, &'static str, Source)| Timer {
        name,
        measures,
        resolution_ns: source.resolution_ns(),
        step_ns: source.step_ns(),
        cost_ns: source.cost_ns(),
        range_s: 2f64.powi(if matches!(source, Source::Clock(_)) { 63 } else { 64 }) * source.unit_ns() / 1e9,
        across_cpus: (measures == "wall").then(|| source.agreement(&cpus)).flatten(),
    };
    counter
        .into_iter()
        .chain(clocks.map(|(name, measures, id)| (name, measures, Source::Clock(id))))
        .map(timer)
        .collect()
}
