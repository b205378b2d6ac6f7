//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;

use whyslow_sys::Pid;

use crate::EventChoice;

/// How many times less often a long run is sampled.
const SLOWDOWN: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The command, with its threads and descendants.
    Command,
    /// Running processes, with their threads and descendants.
    Processes(Vec<Pid>),
    /// A control group's folder, a systemd unit or a container id.
    Cgroup(String),
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplerChoice {
    /// perf_event if it works, or else ptrace.
    Auto,
    Perf,
    Ptrace,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub scope: Scope,
    /// Launched, unless empty. With any scope, recording ends when it does.
    pub command: Vec<OsString>,
    pub output: PathBuf,
    pub frequency_hz: u32,
    /// That rate is nominal: the start of a command is sampled faster, and a long run more slowly.
    pub varies_rate: bool,
    /// How often the command is run, if it is the scope.
    pub runs: u32,
    pub delay_ns: u64,
    pub duration_ns: Option<u64>,
    pub sampler: SamplerChoice,
    /// Where no harmless stop can be had, threads may be interrupted, even in system calls.
    pub may_interrupt: bool,
    /// How much longer lookahead may make the program take, in percent. 0 turns it off.
    pub lookahead_percent: f64,
    /// Further folders laid out like /usr/lib/debug.
    pub debug_folders: Vec<PathBuf>,
    /// Where to look for source that is not at its recorded path.
    pub source_folders: Vec<PathBuf>,
    pub events: EventChoice,
    /// Whether to count the command's allocations.
    pub tracks_heap: bool,
    /// These two are only written down.
    pub labels: std::collections::BTreeMap<String, String>,
    pub duty_share: Option<f64>,
}

/// Hears how a recording is going.
pub trait Observer {
    /// Before anything is done to a process that we did not start.
    fn will_pause(&mut self, percent: f64);
    /// When the command has its id, and has yet to call exec.
    fn launching(&mut self, _pid: Pid) {}
    /// Several times a second while recording.
    fn recording(&mut self, elapsed_ns: u64, samples: u64);
    /// Several times a second afterwards, while `step` is holding things up.
    fn finishing(&mut self, step: &str);
}

impl Options {
    /// Within about 2% of the frequency asked for, and far from any simple ratio to a millisecond, so that a program
    /// with a 1 ms rhythm is sampled at every phase of it. The period cannot be varied instead: children keep the
    /// one that they inherited.
    pub(crate) fn period_ns(&self) -> u64 {
        detuned_period_ns(self.frequency_hz)
    }

    /// The period that perf_event's timer falls back to. Whoever repeats a command wants more samples, not fewer.
    pub(crate) fn slowest_period_ns(&self) -> u64 {
        let slows = self.varies_rate && self.runs == 1 && self.scope != Scope::System;
        detuned_period_ns(self.frequency_hz / if slows { SLOWDOWN } else { 1 })
    }

    pub(crate) fn starts_fast(&self) -> bool {
        self.varies_rate && self.has_timer() && self.scope == Scope::Command && self.delay_ns == 0
    }

    /// Events that the user names take the timer's place, as they do in perf.
    pub(crate) fn has_timer(&self) -> bool {
        !self.events.is_explicit()
    }
}

pub(crate) fn detuned_period_ns(frequency_hz: u32) -> u64 {
    let nominal_ms = 1000.0 / f64::from(frequency_hz.max(1));
    // After any small number of samples, the phase must still be well away from where it began.
    let drifts = |period_ms: &f64| {
        (1..=32)
            .map(f64::from)
            .all(|count| (count * period_ms - (count * period_ms).round()).abs() > 0.01 / count.sqrt())
    };
    let mut candidates = (0..1000).map(|step| nominal_ms * (0.987_13 + f64::from(step) * 0.000_031));
    (candidates.find(drifts).unwrap_or(nominal_ms * 0.987_13) * 1e6) as u64
}

#[test]
fn no_frequency_keeps_step_with_a_millisecond() {
    for frequency_hz in (1..=4100).chain([5000, 10_000, 20_000]) {
        let period_ns = detuned_period_ns(frequency_hz);
        assert!((period_ns as f64 * f64::from(frequency_hz) / 1e9 - 1.0).abs() < 0.021);
        // Each tenth of the rhythm gets about a tenth of a thousand samples.
        let mut tenths = [0; 10];
        (0..1000).for_each(|sample| tenths[(sample * period_ns % 1_000_000 / 100_000) as usize] += 1);
        assert!(tenths.iter().all(|count| (60..=140).contains(count)), "{frequency_hz} Hz: {tenths:?}");
    }
}
