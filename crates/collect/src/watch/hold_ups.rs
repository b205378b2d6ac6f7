//! Works out what lookahead's hold-ups cost a program that has several threads.
//!
//! While one thread is paused the others go on, so the program is delayed by less than the pause. The work that they
//! do, over the number of threads that usually run, is the time that it would have taken undisturbed. That part is
//! no delay, and the waits that belong in it are made up from the time just after.

use whyslow_profile::Delay;

#[derive(Default)]
pub(super) struct HoldUps {
    total_ns: u64,
    /// A moving average, from undisturbed looks.
    pub usually_running: f64,
    pub delay_ns: u64,
    /// Time whose waits are still to be made up.
    owed_ns: u64,
}

/// What bursts did since the last look, for one thread to apply.
#[derive(Clone, Copy, Default)]
pub(super) struct Correction {
    /// The total of all hold-ups.
    pub held_up_ns: u64,
    /// The wait found now stands for this much more time.
    pub made_up_ns: u64,
}

impl HoldUps {
    pub fn correction(&mut self, held_up_ns: u64, interval_ns: u64) -> Correction {
        let made_up_ns = (self.owed_ns / 4).min(2 * interval_ns);
        self.owed_ns -= made_up_ns;
        Correction { held_up_ns, made_up_ns }
    }

    /// Takes what a look found: the CPU time that threads used during new hold-ups, and how many are running.
    pub fn settle(&mut self, held_up_ns: u64, worked_ns: u64, running: usize, time_ns: u64) -> Option<Delay> {
        let new_ns = held_up_ns - std::mem::replace(&mut self.total_ns, held_up_ns);
        if new_ns == 0 {
            self.usually_running += (running as f64 - self.usually_running) / 8.0;
            return None;
        }
        let progress_ns = ((worked_ns as f64 / self.usually_running.max(1.0)) as u64).min(new_ns);
        self.owed_ns += progress_ns;
        self.delay_ns += new_ns - progress_ns;
        Some(Delay { time_ns, lost_ns: new_ns - progress_ns })
    }
}

#[test]
fn a_pause_of_one_thread_in_four_delays_the_program_by_a_quarter() {
    let mut hold_ups = HoldUps::default();
    assert!((0..500).all(|_| hold_ups.settle(0, 0, 4, 0).is_none()));
    assert_eq!(hold_ups.settle(20_000, 60_000, 4, 7), Some(Delay { time_ns: 7, lost_ns: 5000 }));
    assert!(
        (14_990..=15_000)
            .contains(&(0..100).map(|_| hold_ups.correction(20_000, 4000).made_up_ns).sum::<u64>())
    );
}
