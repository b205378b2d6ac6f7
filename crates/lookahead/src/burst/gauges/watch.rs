//! Reads gauges a dozen times while their thread runs, and keeps those that only move on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use whyslow_sys::procfs::{SchedStat, ThreadFiles};
use whyslow_sys::{Pid, clock};

use super::{Movement, Source, difference};
use crate::target::gather;

/// Uneven, so that a word that goes round between two readings cannot seem to move on.
const INTERVALS_US: [u64; 11] = [60, 150, 90, 240, 120, 380, 70, 190, 300, 100, 210];
/// Work that is paced by system calls is coarser, and is watched this many times as long.
const STRETCHING_FOR_CALLS: u32 = 2;
const FEWEST_ADVANCES: usize = 5;
/// A gauge may start over this often, if it falls much further than it ever rises between two readings.
const MOST_RESETS: usize = 2;
const LEAST_FALL: f64 = 2.0;
/// A thread that has left its CPU this often has its time there counted closely enough.
const FREQUENT_TURNS: u64 = 6;
/// With a page fault in every so many nanoseconds, they take enough of the time to matter.
const NS_PER_FREQUENT_FAULT: u64 = 100_000;

pub struct Speeds {
    /// For each gauge that moved on: how far in a nanosecond on the CPU, in multiples of its `per_instruction`.
    pub multiples_per_ns: Vec<Option<f64>>,
    pub met_faults: bool,
    /// The thread had too little of its CPU for a gauge to be judged.
    pub was_disturbed: bool,
}

struct Reading {
    time_ns: u64,
    times: SchedStat,
    /// The bytes of each gauge.
    values: Vec<Vec<u8>>,
}

struct Reader<'a> {
    tid: Pid,
    gauges: &'a [Movement],
    files: ThreadFiles,
    calls: Option<File>,
}

impl Reader<'_> {
    fn read(&mut self) -> Option<Reading> {
        let word = |gauge: &Movement| match gauge.source {
            Source::Word { address, size } => Some((address, size)),
            Source::Calls(_) => None,
        };
        let (mut words, mut text) = (vec![0; 8 * self.gauges.len()], [0; 256]);
        let before_ns = clock::now_ns();
        // Those from one that has been unmapped on stay at 0, and so fail.
        let _ = gather::read(self.tid, self.gauges.iter().filter_map(word), &mut words);
        let length = self.calls.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        let time_ns = before_ns.midpoint(clock::now_ns());
        let (mut words, text) = (&words[..], String::from_utf8_lossy(&text[..length]));
        let value = |gauge: &Movement| match gauge.source {
            Source::Word { size, .. } => words.split_off(..size).unwrap_or_default().to_vec(),
            Source::Calls(key) => {
                let count = text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
                u64::to_le_bytes(count.unwrap_or(0)).to_vec()
            }
        };
        Some(Reading {
            time_ns,
            values: self.gauges.iter().map(value).collect(),
            times: self.files.schedstat().ok()?,
        })
    }
}

/// `None` if there is nothing to watch, or the thread is gone.
pub fn speeds(pid: Pid, tid: Pid, gauges: &[Movement], has_calls: bool) -> Option<Speeds> {
    gauges.first()?;
    let counts_calls = gauges.iter().any(|gauge| matches!(gauge.source, Source::Calls(_)));
    let calls = counts_calls.then(|| File::open(format!("/proc/{pid}/task/{tid}/io")).ok()).flatten();
    let mut reader = Reader { tid, gauges, files: ThreadFiles::new(pid, tid, true), calls };
    let faults_before = reader.files.stat().ok()?.minor_faults;
    let mut readings = vec![reader.read()?];
    for interval_us in INTERVALS_US {
        std::thread::sleep(
            Duration::from_micros(interval_us) * if has_calls { STRETCHING_FOR_CALLS } else { 1 },
        );
        readings.push(reader.read()?);
    }
    let faults = reader.files.stat().ok()?.minor_faults.saturating_sub(faults_before);
    let (first, last) = (readings.first()?, readings.last()?);
    let elapsed_ns = last.time_ns - first.time_ns;
    let comes_and_goes = last.times.turns >= first.times.turns + FREQUENT_TURNS;
    let cpu_share = last.times.on_cpu_ns.saturating_sub(first.times.on_cpu_ns) as f64 / elapsed_ns as f64;
    let ns_of = |pair: &[Reading]| (pair[1].time_ns - pair[0].time_ns) as f64;
    let (pairs, share) = if comes_and_goes {
        (readings.windows(2).collect(), cpu_share)
    } else {
        (undisturbed(&readings), 1.0)
    };
    let times_ns: Vec<_> = pairs.iter().map(|pair| ns_of(pair) * share).collect();
    let speed_of = |(index, gauge): (usize, &Movement)| {
        let moved = |pair: &&[Reading]| difference(&pair[0].values[index], &pair[1].values[index]) as f64;
        speed(&Vec::from_iter(pairs.iter().map(|pair| moved(pair) / gauge.per_instruction)), &times_ns)
    };
    Some(Speeds {
        multiples_per_ns: gauges.iter().enumerate().map(speed_of).collect(),
        met_faults: faults * NS_PER_FREQUENT_FAULT > elapsed_ns,
        was_disturbed: pairs.len() < FEWEST_ADVANCES,
    })
}

/// The pairs of readings between which the thread kept its CPU. The kernel counts a turn when the thread comes back, so
/// it left in the last interval before that in which anything moved.
fn undisturbed(readings: &[Reading]) -> Vec<&[Reading]> {
    let mut is_away = false;
    let has_stayed = |pair: &&[Reading]| {
        let (has_returned, was_away) = (pair[0].times.turns != pair[1].times.turns, is_away);
        is_away = has_returned || was_away && pair[0].values == pair[1].values;
        !has_returned && !was_away
    };
    readings.windows(2).rev().filter(has_stayed).collect()
}

/// Over the intervals in which a gauge did not start over. `None` if it hardly moved, or went back and forth.
fn speed(moves: &[f64], times_ns: &[f64]) -> Option<f64> {
    let largest = moves.iter().copied().fold(0.0, f64::max);
    let falls: Vec<_> = moves.iter().filter(|moved| **moved < 0.0).collect();
    let only_starts_over =
        falls.len() <= MOST_RESETS && falls.iter().all(|fall| -**fall >= LEAST_FALL * largest);
    let forward = moves.iter().zip(times_ns).filter(|(moved, _)| **moved >= 0.0);
    let (moved, ns) = forward.fold((0.0, 0.0), |sums, (moved, ns)| (sums.0 + moved, sums.1 + ns));
    // One that is put to another use leaps.
    let is_steady =
        moves.iter().filter(|moved| **moved > 0.0).count() >= FEWEST_ADVANCES && largest < 0.7 * moved;
    (only_starts_over && is_steady && ns > 0.0).then(|| moved / ns)
}

#[test]
fn only_a_gauge_that_moves_on_has_a_speed() {
    let speed = |moves: [i32; 7]| speed(&moves.map(f64::from), &[5.0; 7]);
    assert_eq!(speed([10, 20, 0, 10, 10, 10, 10]), Some(2.0));
    assert_eq!(speed([10, 10, -90, 10, 10, 10, 10]), Some(2.0));
    assert_eq!(speed([10, 20, -10, 10, 10, 10, 10]), None);
    assert_eq!(speed([0, 0, 10, 0, 10, 0, 0]), None);
    assert_eq!(speed([1, 1, 9000, 1, 1, 1, 1]), None);
}
