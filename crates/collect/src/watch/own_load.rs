//! whyslow's own use of the CPUs, which is no reason to say that the program waited for one.
//!
//! Had whyslow not been running, a thread in the queue could have had its CPU. So the threads' time in the queue is left
//! out of the profile, up to the CPU time that whyslow has lately used.

use whyslow_sys::{Pid, clock, own_process};

use super::cpu_ledger::WINDOW_NS;

#[derive(Default)]
pub(super) struct OwnLoad {
    /// Another process whose CPU time is whyslow's.
    pub worker: Option<Pid>,
    /// The processes that were read last, with their CPU times.
    readings: Vec<(Pid, u64)>,
    /// What has yet to excuse any wait, from the window before and from this one.
    unused_ns: [u64; 2],
    window: u64,
}

impl OwnLoad {
    pub fn starting_now() -> Self {
        Self { readings: Self::default().read(), ..Self::default() }
    }

    fn read(&self) -> Vec<(Pid, u64)> {
        let ours = [own_process::pid()].into_iter().chain(self.worker);
        ours.filter_map(|pid| Some((pid, clock::process_cpu_ns(pid)?))).collect()
    }

    /// How much of a thread's latest `queued_ns` in the queue is our doing.
    pub fn excuse(&mut self, queued_ns: u64, now_ns: u64) -> u64 {
        let readings = self.read();
        let before =
            |pid: Pid| self.readings.iter().find(|(known, _)| *known == pid).map_or(0, |(_, ns)| *ns);
        let used_ns = readings.iter().map(|(pid, ns)| ns.saturating_sub(before(*pid))).sum();
        self.readings = readings;
        self.offset(queued_ns, used_ns, now_ns)
    }

    fn offset(&mut self, queued_ns: u64, used_ns: u64, now_ns: u64) -> u64 {
        if std::mem::replace(&mut self.window, now_ns / WINDOW_NS) != self.window {
            self.unused_ns = [self.unused_ns[1], 0];
        }
        self.unused_ns[1] += used_ns;
        self.unused_ns.iter_mut().fold(0, |excused_ns, unused_ns| {
            let taken_ns = (queued_ns - excused_ns).min(*unused_ns);
            *unused_ns -= taken_ns;
            excused_ns + taken_ns
        })
    }
}

#[test]
fn our_time_excuses_as_much_waiting_once_and_only_for_a_while() {
    let mut load = OwnLoad::default();
    assert_eq!([load.offset(30, 50, 0), load.offset(30, 0, 0), load.offset(30, 0, 0)], [30, 20, 0]);
    assert_eq!([load.offset(0, 100, WINDOW_NS), load.offset(40, 5, 2 * WINDOW_NS)], [0, 40]);
    assert_eq!(load.offset(40, 0, 3 * WINDOW_NS), 5);
}
