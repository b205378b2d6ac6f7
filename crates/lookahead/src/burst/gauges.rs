//! Times a thread by counts that it keeps anyway, which can be read from outside without disturbing it.
//!
//! Most programs have words in memory that move steadily as they work: a position in the input, a loop's index, a
//! statistic. The trace says how many instructions it takes to move one by a unit, and a few readings of the running
//! thread say how fast it moves. The kernel's counts of reads and writes serve in the same way. A word that is put to
//! another use, or that goes round between two readings, shows as uneven progress, since the readings are unevenly spaced.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use whyslow_sys::procfs::{SchedStat, ThreadFiles};
use whyslow_sys::{Pid, Sysno, clock};

use super::chain::Chain;
use super::footprint::{Footprint, Repeats, Word};
use crate::End;
use crate::engine::{Engine, PAGE_BYTES, page_of};
use crate::target::gather;
use crate::{Rate, RateMethod};

const MOST_GAUGES: usize = 64;
const FEWEST_STORES: u32 = 3;
/// A word that moves by more at each store is a hash or the like.
const LARGEST_STEP: f64 = 65536.0;
const INTERVALS_US: [u64; 7] = [60, 150, 90, 240, 120, 380, 190];
/// Rare steps are read for longer, so that this many fall between two readings.
const STEPS_PER_INTERVAL: f64 = 6.0;
const LONGEST_STRETCHING: f64 = 8.0;
/// The rates of a gauge's intervals may be this factor from their median, except for a few.
const EVEN: f64 = 2.5;
const MOST_UNEVEN: usize = 2;
/// A thread that has left its CPU this often has its time there counted closely enough.
const FREQUENT_TURNS: u64 = 6;
/// With a page fault in every so many nanoseconds, they take enough of the time to matter.
const NS_PER_FREQUENT_FAULT: f64 = 100_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Word { address: u64, size: usize },
    /// A line of /proc/TID/io.
    Calls(&'static str),
}

#[derive(Debug)]
pub struct Gauge {
    source: Source,
    /// Negative if it counts down.
    instructions_per_unit: f64,
    instructions_per_step: f64,
    /// Each store moved it by the same amount, as far as can be told.
    is_regular: bool,
}

/// How far a little-endian number has moved.
fn difference(before: &[u8], after: &[u8]) -> i64 {
    let value = |bytes: &[u8]| bytes.iter().rfold(0u64, |value, byte| value << 8 | u64::from(*byte));
    let unused_bits = 64 - 8 * before.len() as u32;
    (value(after).wrapping_sub(value(before)) << unused_bits) as i64 >> unused_bits
}

/// The engine's copies have to be as the trace leaves them.
pub fn find(engine: &Engine, chain: &Chain, footprint: &Footprint) -> Vec<Gauge> {
    let in_memory = |&Word { address, size, stores }: &Word| {
        let gap = stores.gap(chain.instructions).filter(|_| stores.count >= FEWEST_STORES)?;
        let [before, after] = engine.versions(page_of(address))?;
        let before = chain.first_versions.get(&page_of(address)).map_or(before, Vec::as_slice);
        let bytes = address as usize % PAGE_BYTES..address as usize % PAGE_BYTES + usize::from(size);
        let units = difference(before.get(bytes.clone())?, after.get(bytes)?);
        let step = units as f64 / f64::from(stores.count);
        (units.unsigned_abs() >= FEWEST_STORES.into() && step.abs() <= LARGEST_STEP).then_some(Gauge {
            source: Source::Word { address, size: size.into() },
            instructions_per_unit: gap / step,
            instructions_per_step: gap / step.abs().min(1.0),
            is_regular: step.fract() == 0.0,
        })
    };
    let of_calls = |(key, kinds): (&'static str, [Sysno; 4])| {
        let last = if let End::SystemCall(number) = chain.end { Some((number, chain.instructions)) } else { None };
        let mut calls = Repeats::default();
        let is_counted = |(number, _): &&(u64, u64)| kinds.iter().any(|kind| *kind as u64 == *number);
        chain.calls.iter().chain(&last).filter(is_counted).for_each(|(_, position)| calls.add(*position));
        let gap = calls.gap(chain.instructions)?;
        let source = Source::Calls(key);
        Some(Gauge { source, instructions_per_unit: gap, instructions_per_step: gap, is_regular: true })
    };
    use Sysno::*;
    let kinds = [("syscr:", [read, pread64, readv, preadv]), ("syscw:", [write, pwrite64, writev, pwritev])];
    let mut gauges: Vec<_> = kinds.into_iter().filter_map(of_calls).collect();
    gauges.extend(footprint.words.iter().filter_map(in_memory));
    let rank = |gauge: &Gauge| (!gauge.is_regular, gauge.instructions_per_unit.abs() < 0.1);
    gauges.sort_by_key(rank);
    gauges.truncate(MOST_GAUGES);
    gauges
}

struct Reading {
    time_ns: u64,
    times: SchedStat,
    /// The bytes of each gauge.
    values: Vec<Vec<u8>>,
}

struct Reader {
    tid: Pid,
    files: ThreadFiles,
    calls: Option<File>,
}

impl Reader {
    fn read(&mut self, gauges: &[Gauge]) -> Option<Reading> {
        let word = |gauge: &Gauge| if let Source::Word { address, size } = gauge.source { Some((address, size)) } else { None };
        let (mut words, mut text) = ([0; 8 * MOST_GAUGES], [0; 256]);
        let before_ns = clock::now_ns();
        gather::read(self.tid, gauges.iter().filter_map(word), &mut words).ok()?;
        let length = self.calls.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        let time_ns = before_ns.midpoint(clock::now_ns());
        let (mut words, text) = (&words[..], String::from_utf8_lossy(&text[..length]));
        let value = |gauge: &Gauge| match gauge.source {
            Source::Word { size, .. } => words.split_off(..size).unwrap_or_default().to_vec(),
            Source::Calls(key) => {
                let count = text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
                u64::to_le_bytes(count.unwrap_or(0)).to_vec()
            }
        };
        Some(Reading { time_ns, values: gauges.iter().map(value).collect(), times: self.files.schedstat().ok()? })
    }
}

/// `rough_per_ns` is a guess at the result, which only spaces the readings.
pub fn rate(pid: Pid, tid: Pid, gauges: &[Gauge], has_calls: bool, rough_per_ns: f64) -> Option<Rate> {
    let step_ns = median(gauges.iter().map(|gauge| gauge.instructions_per_step).collect())? / rough_per_ns;
    let stretching = (STEPS_PER_INTERVAL * step_ns / 150e3).clamp(1.0, LONGEST_STRETCHING) * crate::knob("STRETCH", 100) as f64 / 100.0;
    let counts_calls = gauges.iter().any(|gauge| matches!(gauge.source, Source::Calls(_)));
    let calls = counts_calls.then(|| File::open(format!("/proc/{pid}/task/{tid}/io")).ok()).flatten();
    let mut reader = Reader { tid, files: ThreadFiles::new(pid, tid, true), calls };
    let faults_before = reader.files.stat().ok()?.minor_faults;
    let mut readings = vec![reader.read(gauges)?];
    for interval_us in INTERVALS_US {
        std::thread::sleep(Duration::from_micros(interval_us).mul_f64(stretching));
        readings.push(reader.read(gauges)?);
    }
    let (first, last) = (readings.first()?, readings.last()?);
    let faults = reader.files.stat().ok()?.minor_faults.saturating_sub(faults_before);
    let includes_kernel = has_calls || faults as f64 * NS_PER_FREQUENT_FAULT > (last.time_ns - first.time_ns) as f64;
    let on_cpu_ns = last.times.on_cpu_ns.saturating_sub(first.times.on_cpu_ns) as f64;
    let comes_and_goes = last.times.turns >= first.times.turns + FREQUENT_TURNS;
    let rate_by = |(index, gauge): (usize, &Gauge)| {
        let interval = |pair: &[Reading]| Interval {
            instructions: difference(&pair[0].values[index], &pair[1].values[index]) as f64 * gauge.instructions_per_unit,
            ns: (pair[0].times.turns == pair[1].times.turns).then(|| (pair[1].time_ns - pair[0].time_ns) as f64),
        };
        let intervals: Vec<_> = readings.windows(2).map(interval).collect();
        let instructions: f64 = intervals.iter().map(|interval| interval.instructions).sum();
        let rate = if comes_and_goes {
            let moves_on = intervals.iter().all(|interval| interval.instructions >= 0.0);
            (moves_on && instructions >= STEPS_PER_INTERVAL * gauge.instructions_per_step).then(|| instructions / on_cpu_ns)
        } else {
            even_rate(&intervals, gauge.instructions_per_step)
        };
        if crate::knob("G", 0) == 1 && rate.is_some() { eprintln!("  G {gauge:x?} {rate:.2?}"); }
        rate.filter(|rate| *rate < crate::burst::IMPOSSIBLE_INSTRUCTIONS_PER_NS)
    };
    let per_ns = median(gauges.iter().enumerate().filter_map(rate_by).collect())?;
    Some(Rate { per_ns, includes_kernel, method: RateMethod::Gauges })
}

struct Interval {
    instructions: f64,
    /// `None` if the thread left its CPU.
    ns: Option<f64>,
}

/// An interval in which the gauge went back or stood still is left out. `None` if there are several.
fn even_rate(intervals: &[Interval], step: f64) -> Option<f64> {
    let timed: Vec<_> = intervals.iter().filter_map(|interval| Some((interval.instructions, interval.ns?))).collect();
    let usual = median(timed.iter().map(|(instructions, ns)| instructions / ns).collect()).filter(|rate| *rate > 0.0)?;
    let is_even = |(instructions, ns): &&(f64, f64)| {
        ((usual * ns / EVEN - step).max(0.0)..=usual * ns * EVEN + step).contains(instructions)
    };
    let even: Vec<_> = timed.iter().filter(is_even).collect();
    let (instructions, ns) = even.iter().fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
    (even.len() + MOST_UNEVEN >= intervals.len() && instructions >= STEPS_PER_INTERVAL * step).then(|| instructions / ns)
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(values[values.len() / 2]))
}
