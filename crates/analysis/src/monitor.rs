//! The monitor's counters as rates, shares and levels over time.

use std::collections::BTreeMap;
use std::ops::Range;

use whyslow_profile::{Counter, CpuUse, Interval};

use crate::Selection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// CPU time over wall time.
    Cpus,
    /// Of the wall time, from 0 to 1.
    Share,
    PerSecond,
    BytesPerSecond,
    Bytes,
    Threads,
    Hertz,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub start_ns: u64,
    pub end_ns: u64,
    pub value: f64,
}

/// One figure over time. It has at least one point, and a gap wherever it was not measured.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// Unique among those of the program, and among those of the machine.
    pub key: String,
    pub title: String,
    pub is_of_program: bool,
    /// The one CPU that it is about.
    pub cpu: Option<u32>,
    pub unit: Unit,
    pub points: Vec<Point>,
}

impl Series {
    /// Over the measured part of `range`, if there is one.
    pub fn mean_in(&self, range: &Range<u64>) -> Option<f64> {
        let weight = |point: &Point| {
            point.end_ns.min(range.end).saturating_sub(point.start_ns.max(range.start)) as f64
        };
        let all: f64 = self.points.iter().map(weight).sum();
        (all > 0.0).then(|| self.points.iter().map(|point| point.value * weight(point)).sum::<f64>() / all)
    }

    pub fn mean(&self) -> f64 {
        self.mean_in(&(0..u64::MAX)).unwrap_or(0.0)
    }

    pub fn peak(&self) -> Point {
        self.points
            .iter()
            .fold(self.points[0], |peak, point| if point.value > peak.value { *point } else { peak })
    }
}

/// The mean of one figure, or 0 if it was not measured.
pub(crate) fn mean_of(all: &[Series], is_of_program: bool, key: &str) -> f64 {
    all.iter().find(|own| own.is_of_program == is_of_program && own.key == key).map_or(0.0, Series::mean)
}

/// The CPUs that the program and whyslow use between them.
pub(crate) fn our_cpus(all: &[Series]) -> f64 {
    mean_of(all, true, "user") + mean_of(all, true, "kernel") + mean_of(all, false, "whyslow")
}

pub(crate) fn selected_range(selection: &Selection) -> Range<u64> {
    let wall_ns = selection.profile.totals.wall_ns;
    let range = selection.filter.time_ns.clone().unwrap_or(0..u64::MAX);
    range.start.min(wall_ns)..range.end.min(wall_ns)
}

/// The CPUs that other programs and the host take, or that a quota holds back. `None` if there was no monitor.
pub(crate) fn cpus_withheld(selection: &Selection) -> Option<f64> {
    let all = Some(series(&selection.profile.intervals, &selected_range(selection)))
        .filter(|all| !all.is_empty())?;
    let others = (mean_of(&all, false, "busy") - our_cpus(&all)).max(0.0);
    Some(
        others
            + mean_of(&all, false, "steal")
            + mean_of(&all, true, "throttled") * f64::from(selection.profile.run.cpus),
    )
}

type Described = (Counter, &'static str, &'static str, Unit);

const OF_PROGRAM: [Described; 15] = {
    use {Counter::*, Unit::*};
    [
        (ProgramUserNs, "user", "user code", Cpus),
        (ProgramKernelNs, "kernel", "kernel code", Cpus),
        (ProgramQueuedNs, "queued", "waiting for a CPU", Cpus),
        (ProgramThrottledNs, "throttled", "cgroup throttling", Cpus),
        (ProgramThreads, "threads", "threads", Threads),
        (ProgramSwitches, "context_switches", "context switches", PerSecond),
        (ProgramMigrations, "migrations", "migrations", PerSecond),
        (ProgramFaults, "page_faults", "page faults", PerSecond),
        (ProgramMajorFaults, "major_faults", "faults from disk", PerSecond),
        (ProgramResidentBytes, "resident", "in memory", Bytes),
        (ProgramSwappedBytes, "swapped", "in swap", Bytes),
        (ProgramDiskReadBytes, "disk_read", "disk reads", BytesPerSecond),
        (ProgramDiskWrittenBytes, "disk_written", "disk writes", BytesPerSecond),
        (ProgramInputBytes, "input", "read() input", BytesPerSecond),
        (ProgramOutputBytes, "output", "write() output", BytesPerSecond),
    ]
};

const OF_MACHINE: [Described; 18] = {
    use {Counter::*, Unit::*};
    [
        (RecorderNs, "whyslow", "whyslow itself", Cpus),
        (RunQueue, "run_queue", "run queue", Threads),
        (Switches, "context_switches", "context switches", PerSecond),
        (Migrations, "migrations", "migrations", PerSecond),
        (Faults, "page_faults", "page faults", PerSecond),
        (MajorFaults, "major_faults", "faults from disk", PerSecond),
        (AvailableBytes, "available", "memory available", Bytes),
        (SwapUsedBytes, "swap_used", "swap used", Bytes),
        (SwapInBytes, "swap_in", "swapping in", BytesPerSecond),
        (SwapOutBytes, "swap_out", "swapping out", BytesPerSecond),
        (DiskReadBytes, "disk_read", "disk reads", BytesPerSecond),
        (DiskWrittenBytes, "disk_written", "disk writes", BytesPerSecond),
        (DiskBusyNs, "disk_busy", "busiest disk", Share),
        (NetworkReceivedBytes, "network_received", "network in", BytesPerSecond),
        (NetworkSentBytes, "network_sent", "network out", BytesPerSecond),
        (CpuPressureNs, "cpu_pressure", "stalled on CPU", Share),
        (MemoryPressureNs, "memory_pressure", "stalled on memory", Share),
        (IoPressureNs, "io_pressure", "stalled on I/O", Share),
    ]
};

/// Every figure that was measured in the part of `intervals` inside `range`: the program's, then the machine's.
pub fn series(intervals: &[Interval], range: &Range<u64>) -> Vec<Series> {
    let inside = || {
        intervals
            .iter()
            .filter(|interval| interval.end_ns.min(range.end) > interval.start_ns.max(range.start))
    };
    let point = |interval: &Interval, value: f64| Point {
        start_ns: interval.start_ns.max(range.start),
        end_ns: interval.end_ns.min(range.end),
        value,
    };
    let of = |key: &str, title: &str, unit: Unit, value: &dyn Fn(&Interval) -> Option<f64>| Series {
        key: key.into(),
        title: title.into(),
        is_of_program: false,
        cpu: None,
        unit,
        points: inside().filter_map(|interval| Some(point(interval, value(interval)?))).collect(),
    };
    let of_counter = |&(counter, key, title, unit): &Described| {
        of(key, title, unit, &|interval| {
            let amount = interval.get(counter)? as f64;
            let per_ns = amount / (interval.end_ns - interval.start_ns) as f64;
            Some(match unit {
                Unit::Cpus => per_ns,
                Unit::Share => per_ns.min(1.0),
                Unit::PerSecond | Unit::BytesPerSecond => per_ns * 1e9,
                Unit::Bytes | Unit::Threads | Unit::Hertz => amount,
            })
        })
    };
    let mut all: Vec<_> =
        OF_PROGRAM.iter().map(|described| Series { is_of_program: true, ..of_counter(described) }).collect();
    all.push(of("busy", "CPUs in use", Unit::Cpus, &|interval| over_cpus(interval, busy)));
    all.push(of("steal", "stolen by the host", Unit::Cpus, &|interval| over_cpus(interval, stolen)));

    let mut by_cpu = BTreeMap::<_, [Vec<Point>; 2]>::new();
    for (interval, cpu) in inside().flat_map(|interval| interval.cpus.iter().map(move |cpu| (interval, cpu)))
    {
        let [use_points, clock_points] = by_cpu.entry(cpu.cpu).or_default();
        use_points.extend(busy(cpu).map(|share| point(interval, share)));
        clock_points.extend(cpu.clock_khz.map(|khz| point(interval, f64::from(khz) * 1e3)));
    }
    for (cpu, [use_points, clock_points]) in by_cpu {
        let series = |key, title, unit, points| Series {
            key,
            title,
            is_of_program: false,
            cpu: Some(cpu),
            unit,
            points,
        };
        all.push(series(format!("cpu{cpu}"), format!("CPU {cpu}"), Unit::Share, use_points));
        all.push(series(format!("cpu{cpu}_clock"), format!("CPU {cpu} clock"), Unit::Hertz, clock_points));
    }
    all.extend(OF_MACHINE.iter().map(of_counter));
    all.retain(|series| !series.points.is_empty());
    all
}

fn share_of(cpu: &CpuUse, part: f64) -> Option<f64> {
    let all: f64 = [cpu.user, cpu.kernel, cpu.stolen, cpu.idle].map(f64::from).iter().sum();
    (all > 0.0).then(|| part / all)
}

fn busy(cpu: &CpuUse) -> Option<f64> {
    share_of(cpu, f64::from(cpu.user) + f64::from(cpu.kernel))
}

fn stolen(cpu: &CpuUse) -> Option<f64> {
    share_of(cpu, cpu.stolen.into())
}

fn over_cpus(interval: &Interval, share: fn(&CpuUse) -> Option<f64>) -> Option<f64> {
    interval.cpus.first()?;
    interval.cpus.iter().map(share).sum()
}

#[test]
fn amounts_become_rates_and_gaps_stay_gaps() {
    let interval = |second: u64, faults: Option<u64>| Interval {
        start_ns: second * 2_000_000_000,
        end_ns: (second + 1) * 2_000_000_000,
        counters: faults.iter().map(|_| Counter::ProgramFaults.into()).collect(),
        values: Vec::from_iter(faults),
        cpus: vec![CpuUse { cpu: 3, user: 1, kernel: 1, stolen: 1, idle: 1, clock_khz: None }],
        cost_ns: 0,
    };
    let all = series(
        &[interval(0, Some(100)), interval(1, None), interval(2, Some(400))],
        &(1_000_000_000..u64::MAX),
    );
    let means: Vec<_> = all.iter().map(|series| (&*series.key, series.points.len(), series.mean())).collect();
    assert_eq!(means, [("page_faults", 2, 150.0), ("busy", 3, 0.5), ("steal", 3, 0.25), ("cpu3", 3, 0.5)]);
    assert_eq!(all[0].peak().start_ns, 4_000_000_000);
}
