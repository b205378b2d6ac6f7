//! Samples the start of a command faster, so that one of a few hundredths of a second gets a useful table.
//!
//! A timer's period cannot be changed, since children keep the one that they inherited. So a second timer runs beside the
//! usual one until it has taken enough samples, and is then closed, in the children too. Up to that moment only its
//! samples count, and from then on only the usual timer's, each with the weight of its own period.

use std::io;

use whyslow_sys::perf::{Event, Scope, TimerConfig};
use whyslow_sys::{clock, procfs};

use super::SharedDecoder;
use crate::MILLISECOND_NS;
use crate::options::detuned_period_ns;

const FREQUENCY_HZ: u64 = 8000;
const SAMPLES_FOR_A_RUN: u64 = 400;
/// A buffer must hold the samples of this long, or the reader could not keep up.
const LEAST_BUFFERED_NS: u64 = 8 * MILLISECOND_NS;

pub(super) struct FastStart {
    /// In the decoder.
    pub position: usize,
    pub period_ns: u64,
    /// Empty once it is over.
    events: Vec<Event>,
    samples_left: u64,
    pub end_ns: u64,
}

/// `None` if it would not be much faster than the usual timer.
fn period_ns(usual_ns: u64, buffered_samples: u64, highest_hz: u64) -> Option<u64> {
    // Near its highest rate the kernel skips samples, which the weights would not allow for.
    let hz =
        FREQUENCY_HZ.min(highest_hz / 2).min(buffered_samples * 1000 * MILLISECOND_NS / LEAST_BUFFERED_NS);
    Some(detuned_period_ns(hz as u32)).filter(|period_ns| *period_ns < usual_ns * 2 / 3)
}

impl FastStart {
    /// For a command that has yet to call exec, and is run `runs` times. `owners` have buffers of `ring_bytes`.
    pub fn open(
        usual: TimerConfig,
        scope: Scope,
        (owners, ring_bytes): (&[(u32, Event)], usize),
        runs: u32,
        decoder: &SharedDecoder,
    ) -> Option<Self> {
        let highest_hz = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX);
        let period_ns =
            period_ns(usual.period_ns, ring_bytes as u64 / u64::from(usual.stack_bytes), highest_hz)?;
        let open = |(cpu, owner): &(u32, Event)| {
            let event = Event::open_bare_timer(&TimerConfig { period_ns, ..usual }, scope, *cpu)?;
            event.share_ring(owner).map(|()| event)
        };
        let events: Vec<_> = owners.iter().map(open).collect::<io::Result<_>>().ok()?;
        let position = decoder.add_copies(&events).ok()??;
        Some(Self {
            position,
            period_ns,
            events,
            samples_left: SAMPLES_FOR_A_RUN * u64::from(runs),
            end_ns: u64::MAX,
        })
    }

    pub fn count_sample(&mut self) {
        self.samples_left = self.samples_left.saturating_sub(1);
        if self.samples_left == 0 {
            self.end();
        }
    }

    pub fn end(&mut self) {
        self.end_ns = self.end_ns.min(clock::now_ns());
        self.events.clear();
    }
}

#[test]
fn the_rate_is_one_that_the_buffers_and_the_kernel_allow() {
    let khz =
        |usual_ns, samples, highest_hz| period_ns(usual_ns, samples, highest_hz).map(|ns| 1_020_000 / ns);
    assert_eq!(khz(MILLISECOND_NS, 128, 100_000), Some(8));
    assert_eq!(khz(MILLISECOND_NS, 32, 100_000), Some(4));
    assert_eq!(khz(MILLISECOND_NS, 128, 6000), Some(3));
    assert_eq!(
        [khz(MILLISECOND_NS, 128, 2000), khz(MILLISECOND_NS, 128, 1), khz(150_000, 128, 100_000)],
        [None; 3]
    );
}
