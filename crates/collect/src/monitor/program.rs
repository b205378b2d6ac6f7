//! The figures of the program's processes and threads.

use rustc_hash::FxHashMap;
use whyslow_profile::Counter;
use whyslow_sys::{Pid, cgroup, clock, procfs};

use super::files::{Files, fields, numbers};
use super::{Reading, growth, scaled, sum, sum_of_known};

/// A process's totals, which include those of the children that it has waited for.
const TOTALS: [Counter; 8] = {
    use Counter::*;
    [
        ProgramUserNs,
        ProgramKernelNs,
        ProgramFaults,
        ProgramMajorFaults,
        ProgramDiskReadBytes,
        ProgramDiskWrittenBytes,
        ProgramInputBytes,
        ProgramOutputBytes,
    ]
};

struct Process {
    parent: Pid,
    totals: [Option<u64>; TOTALS.len()],
}

#[derive(Default)]
pub(super) struct Processes {
    known: FxHashMap<Pid, Process>,
    /// The `cpu.stat` of each group that can throttle the program, and for how long it has.
    quotas: Option<Vec<(String, Option<u64>)>>,
}

impl Processes {
    pub fn read(&mut self, pids: &[Pid], files: &mut impl Files, reading: &mut Reading) {
        let before = std::mem::take(&mut self.known);
        let mut levels = [None; 3];
        // One that has exited has its books until its parent takes them over.
        for pid in pids.iter().chain(before.keys()) {
            if self.known.contains_key(pid) {
                continue;
            }
            let Some(process) = process(*pid, files) else {
                files.forget(&format!("/proc/{pid}/"));
                continue;
            };
            self.known.insert(*pid, process);
            let values = fields(files.read(&format!("/proc/{pid}/status")), ["VmRSS", "VmSwap", "Threads"]);
            levels = std::array::from_fn(|index| sum_of_known(levels[index], values[index]));
        }
        let Some(first) = pids.iter().min().filter(|_| !self.known.is_empty()) else { return };
        let is_still_counted = |mut pid: Pid| {
            // The bound is for a cycle, which ids that were used again could make.
            (0..=before.len()).any(|_| {
                self.known.contains_key(&pid)
                    || before.get(&pid).is_some_and(|gone| {
                        pid = gone.parent;
                        false
                    })
            })
        };
        let counted: Vec<_> =
            before.iter().filter(|(pid, _)| is_still_counted(**pid)).map(|(_, process)| process).collect();
        for (index, counter) in TOTALS.into_iter().enumerate() {
            let add = |sum: u64, process: &Process| sum.checked_add(process.totals[index]?);
            let (now, earlier) =
                (self.known.values().try_fold(0, add), counted.iter().copied().try_fold(0, add));
            reading.add(counter, now.zip(earlier).and_then(|(now, earlier)| now.checked_sub(earlier)));
        }
        let [resident_kib, swapped_kib, threads] = levels;
        reading.add(Counter::ProgramResidentBytes, scaled(resident_kib, 1024));
        reading.add(Counter::ProgramSwappedBytes, scaled(swapped_kib, 1024));
        reading.add(Counter::ProgramThreads, threads);

        let quotas = self.quotas.get_or_insert_with(|| {
            let paths =
                cgroup::cpu_groups(*first).into_iter().map(|folder| format!("{}/cpu.stat", folder.display()));
            paths.filter(|path| throttled_ns(files.read(path)).is_some()).map(|path| (path, None)).collect()
        });
        let each = quotas.iter_mut().map(|(path, before)| growth(before, throttled_ns(files.read(path))));
        reading.add(Counter::ProgramThrottledNs, each.max().flatten());
    }
}

fn process(pid: Pid, files: &mut impl Files) -> Option<Process> {
    let (_, stat) = files.read(&format!("/proc/{pid}/stat")).rsplit_once(')')?;
    let [
        _,
        parent,
        _,
        _,
        _,
        _,
        _,
        minor,
        their_minor,
        major,
        their_major,
        user,
        kernel,
        their_user,
        their_kernel,
    ] = numbers(stat);
    let [read, written, input, output] =
        fields(files.read(&format!("/proc/{pid}/io")), ["read_bytes", "write_bytes", "rchar", "wchar"]);
    let [user_ns, kernel_ns] = [[user, their_user], [kernel, their_kernel]].map(ticks_ns);
    let (faults, major) = (sum([minor, their_minor, major, their_major]), sum([major, their_major]));
    let totals = [user_ns, kernel_ns, faults, major, read, written, input, output];
    Some(Process { parent: parent as Pid, totals })
}

/// Without that of its children.
pub(super) fn own_cpu_ns(pid: Pid, files: &mut impl Files) -> Option<u64> {
    let (_, stat) = files.read(&format!("/proc/{pid}/stat")).rsplit_once(')')?;
    let [.., user, kernel]: [u64; 13] = numbers(stat);
    ticks_ns([user, kernel])
}

fn ticks_ns(ticks: [u64; 2]) -> Option<u64> {
    scaled(sum(ticks), clock::proc_tick_ns())
}

/// The two versions of cgroups have it in different units.
fn throttled_ns(stat: &str) -> Option<u64> {
    let [us, ns] = fields(stat, ["throttled_usec", "throttled_time"]);
    scaled(us, 1000).or(ns)
}

const OF_THREADS: [Counter; 3] =
    [Counter::ProgramQueuedNs, Counter::ProgramSwitches, Counter::ProgramMigrations];

/// What a thread does between the last reading and its exit is missed.
#[derive(Default)]
pub(super) struct Threads {
    known: FxHashMap<(Pid, Pid), [Option<u64>; 3]>,
}

impl Threads {
    pub fn read(&mut self, pids: &[Pid], files: &mut impl Files, reading: &mut Reading) {
        let (mut before, mut sums) = (std::mem::take(&mut self.known), [None; 3]);
        for (pid, tid) in pids
            .iter()
            .flat_map(|pid| procfs::threads(*pid).into_iter().flatten().map(move |tid| (*pid, tid)))
        {
            let [_, queued_ns, turns] = numbers(files.read(&format!("/proc/{pid}/task/{tid}/schedstat")));
            if turns == 0 {
                continue;
            }
            let mut earlier = before.remove(&(pid, tid)).unwrap_or([Some(0); 3]);
            let migrations = if earlier[1] == Some(turns) {
                earlier[2]
            } else {
                fields(files.read(&format!("/proc/{pid}/task/{tid}/sched")), ["se.nr_migrations"])[0]
            };
            for (index, now) in [Some(queued_ns), Some(turns), migrations].into_iter().enumerate() {
                sums[index] = sum_of_known(sums[index], growth(&mut earlier[index], now));
            }
            self.known.insert((pid, tid), earlier);
        }
        before.keys().for_each(|(pid, tid)| files.forget(&format!("/proc/{pid}/task/{tid}/")));
        OF_THREADS.into_iter().zip(sums).for_each(|(counter, sum)| reading.add(counter, sum));
    }
}
