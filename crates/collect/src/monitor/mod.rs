//! Follows the machine and the program over time, through the kernel's books in /proc and /sys.
//!
//! It reads ten times a second, or less often where that would take more than its share of a CPU. The threads' figures
//! have a schedule of their own, since there may be thousands of threads.

mod files;
mod machine;
mod program;

pub use files::Files;
use files::OpenFiles;
use machine::Machine;
use program::{Processes, Threads};
use whyslow_profile::{Counter, Interval};
use whyslow_sys::{Pid, clock, own_process};

use crate::MILLISECOND_NS;

const INTERVAL_NS: u64 = 100 * MILLISECOND_NS;
/// The kernel counts CPU time in ticks, which a shorter interval has too few of.
const SHORTEST_INTERVAL_NS: u64 = 10 * MILLISECOND_NS;
/// The two kinds of reading take at most one part in this many of a CPU.
const COST_RATIOS: [u64; 2] = [330, 1000];

/// `Monitor::read` or `Monitor::read_if_due`.
pub(crate) type Read = fn(&mut Monitor, u64, &dyn Fn() -> Vec<Pid>) -> Vec<Interval>;

/// The kernel's totals, as they were last read.
pub struct Books {
    machine: Machine,
    processes: Processes,
    threads: Threads,
}

pub(crate) struct Monitor {
    files: OpenFiles,
    books: Books,
    schedules: [Schedule; 2],
    /// Another process whose CPU time is whyslow's.
    pub worker: Option<Pid>,
    recorder_ns: Option<u64>,
}

#[derive(Default)]
struct Schedule {
    read_ns: Option<u64>,
    due_ns: u64,
    /// Of the readings that no interval has been charged for.
    cost_ns: u64,
}

/// What one reading finds.
#[derive(Default)]
struct Reading(Interval);

impl Reading {
    fn add(&mut self, counter: Counter, value: Option<u64>) {
        self.0.counters.extend(value.map(|_| counter as i32));
        self.0.values.extend(value);
    }
}

impl Books {
    pub fn new(file_limit: u64) -> Self {
        Self {
            machine: Machine::new(file_limit),
            processes: Processes::default(),
            threads: Threads::default(),
        }
    }

    /// What the machine and these processes have done since the last time.
    pub fn read(&mut self, pids: &[Pid], files: &mut impl Files) -> Interval {
        let mut reading = Reading::default();
        self.machine.read(files, &mut reading);
        self.processes.read(pids, files, &mut reading);
        reading.0
    }

    /// The same for their threads.
    pub fn read_threads(&mut self, pids: &[Pid], files: &mut impl Files) -> Interval {
        let mut reading = Reading::default();
        self.threads.read(pids, files, &mut reading);
        reading.0
    }
}

impl Monitor {
    /// It may start a child and wait for it, so it must come before any thread that reaps.
    pub fn new(file_limit: u64) -> Self {
        Self {
            files: OpenFiles::new(file_limit),
            books: Books::new(file_limit),
            schedules: Default::default(),
            worker: None,
            recorder_ns: None,
        }
    }

    /// As `read`, for what is due.
    pub fn read_if_due(&mut self, origin_ns: u64, processes: &dyn Fn() -> Vec<Pid>) -> Vec<Interval> {
        self.read_those(origin_ns, processes, |schedule, now_ns| now_ns >= schedule.due_ns)
    }

    /// The intervals since the last reading, timed from `origin_ns`. `processes` lists those of the program.
    pub fn read(&mut self, origin_ns: u64, processes: &dyn Fn() -> Vec<Pid>) -> Vec<Interval> {
        self.read_those(origin_ns, processes, |schedule, now_ns| {
            schedule.read_ns.is_none_or(|read_ns| now_ns >= read_ns + SHORTEST_INTERVAL_NS)
        })
    }

    fn read_those(
        &mut self,
        origin_ns: u64,
        processes: &dyn Fn() -> Vec<Pid>,
        is_due: fn(&Schedule, u64) -> bool,
    ) -> Vec<Interval> {
        let (mut intervals, mut pids) = (Vec::new(), None);
        for (index, schedule) in self.schedules.iter_mut().enumerate() {
            let now_ns = clock::now_ns();
            if now_ns < origin_ns || !is_due(schedule, now_ns) {
                continue;
            }
            let (cpu_before_ns, mut reading) = (clock::own_cpu_ns(), Reading::default());
            let pids = pids.get_or_insert_with(processes);
            if index == 0 {
                reading.0 = self.books.read(pids, &mut self.files);
                let ours = [own_process::pid()].into_iter().chain(self.worker);
                let ours_ns = ours.filter_map(|pid| program::own_cpu_ns(pid, &mut self.files)).sum();
                reading.add(Counter::RecorderNs, growth(&mut self.recorder_ns, Some(ours_ns)));
            } else {
                reading.0 = self.books.read_threads(pids, &mut self.files);
            }
            let cost_ns = clock::own_cpu_ns() - cpu_before_ns;
            schedule.cost_ns += cost_ns;
            // The first reading also opens the files, which says nothing of the next.
            let rest_ns = if schedule.read_ns.is_some() { cost_ns * COST_RATIOS[index] } else { 0 };
            schedule.due_ns = now_ns + rest_ns.max(INTERVAL_NS);
            if let Some(before_ns) =
                schedule.read_ns.replace(now_ns).filter(|_| !reading.0.counters.is_empty())
            {
                let cost_ns = std::mem::take(&mut schedule.cost_ns);
                intervals.push(Interval {
                    start_ns: before_ns - origin_ns,
                    end_ns: now_ns - origin_ns,
                    cost_ns,
                    ..reading.0
                });
            }
        }
        intervals
    }
}

/// How much a total has grown, if it was read both times.
fn growth(before: &mut Option<u64>, now: Option<u64>) -> Option<u64> {
    let before = std::mem::replace(before, now);
    now?.checked_sub(before?)
}

/// Like `scaled`, it gives no figure for an impossible one, which a container's imitation of /proc may show.
fn sum(parts: impl IntoIterator<Item = u64>) -> Option<u64> {
    parts.into_iter().try_fold(0, u64::checked_add)
}

fn scaled(count: Option<u64>, unit: u64) -> Option<u64> {
    count?.checked_mul(unit)
}

/// The sum of those that are known.
fn sum_of_known(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    first.or(second).and(sum(first.into_iter().chain(second)))
}

#[test]
fn impossible_numbers_give_no_figures() {
    struct Same(String);
    impl Files for Same {
        fn read(&mut self, _: &str) -> &str {
            &self.0
        }
    }
    let keys = ["cpu0", ")", "a:", "b:", "MemAvailable", "VmRSS", "pswpin", "rchar", "throttled_usec"];
    let mut files = Same(keys.map(|key| format!("{key}{}\n", format!(" {}", u64::MAX).repeat(16))).concat());
    let mut books = Books::new(0);
    for _ in 0..2 {
        let interval = books.read(&[own_process::pid(), 0], &mut files);
        assert!(interval.values.iter().all(|value| *value == 0) && interval.cpus.is_empty(), "{interval:?}");
    }
}

#[test]
fn it_sees_what_this_process_does() {
    let mut monitor = Monitor::new(1024);
    let pids = || vec![own_process::pid()];
    assert_eq!(monitor.read(0, &pids), []);
    let written =
        tempfile::tempfile().and_then(|mut file| std::io::Write::write_all(&mut file, &vec![1; 64 << 20]));
    assert!(written.is_ok());
    std::thread::sleep(std::time::Duration::from_millis(30));
    let intervals = monitor.read(0, &pids);
    let get = |counter| intervals.iter().find_map(|interval| interval.get(counter));
    assert!(get(Counter::ProgramFaults) >= Some(16) && get(Counter::Faults) >= Some(16), "{intervals:?}");
    assert!(get(Counter::ProgramOutputBytes).is_none_or(|bytes| bytes >= 64 << 20));
    assert!(get(Counter::ProgramResidentBytes) > Some(0) && get(Counter::AvailableBytes) > Some(0));
    assert!(!intervals[0].cpus.is_empty() && get(Counter::RecorderNs).is_some());
}
