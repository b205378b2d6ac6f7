//! A threaded program spends its time on one core.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, Sample, ThreadId, TimeRange, Wait, WaitKind};

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::traces::modelling::{MISPREDICTS, MISSES};
use crate::weights::{fraction, heaviest, unordered_sums};
use crate::windows::Spans;
use crate::{Selection, stacks};

/// The length of a bin, in sampling periods: short, since serial and parallel steps may take turns quickly.
const BIN_PERIODS: u64 = 4;
/// Folded samples come at random times, so in a short bin a thread would often seem alone by chance.
const FOLDED_BIN_PERIODS: u64 = 32;
/// A bin is serial if one thread has this much of its running and queueing.
const ALONE: f64 = 0.85;
/// The program is meant to be parallel if this much of its own code's time is.
const LEAST_PARALLEL: f64 = 0.04;
/// Of the wall time.
const LEAST_SERIAL: f64 = 1.0 / 3.0;

#[derive(Default)]
struct Bin<'s> {
    samples: Vec<&'s Sample>,
    /// Time in the queue for a CPU: threads that take turns on one are not a serial section.
    queued: Vec<(ThreadId, f64)>,
    queued_ns: f64,
    sampled_ns: f64,
}

/// By process and time. Only bins with samples are there.
fn bins<'s>(selection: &'s Selection) -> BTreeMap<(i32, u64), Bin<'s>> {
    // Beside a thread that lookahead holds up, another is alone through no fault of the program's.
    let held_up =
        selection.profile.bursts.iter().flat_map(|burst| burst.competed.iter().chain([&burst.paused]));
    let held_up: Spans = held_up.map(|range| range.start_ns..range.end_ns).collect();
    let samples = selection
        .samples
        .iter()
        .filter(|sample| sample.weight_ns > 0 && !sample.inferred && !held_up.contains(sample.time_ns));
    let period_ns =
        samples.clone().map(|sample| sample.weight_ns).sum::<u64>() / samples.clone().count().max(1) as u64;
    let periods = if selection.profile.activity.is_some() { FOLDED_BIN_PERIODS } else { BIN_PERIODS };
    let bin_ns = period_ns.max(selection.profile.run.period_ns).max(1).saturating_mul(periods);
    let key = |thread: ThreadId, time_ns: u64| (selection.thread(thread).pid, time_ns / bin_ns);
    let mut bins = BTreeMap::<_, Bin>::new();
    for sample in samples {
        let bin = bins.entry(key(sample.thread, sample.time_ns)).or_default();
        bin.samples.push(sample);
        bin.sampled_ns += sample.weight_ns as f64;
    }
    // Bins in which no thread can be alone any more are set aside, or each of thousands would visit them all.
    let mut crowded = BTreeMap::new();
    let is_queued = |wait: &Wait| wait.kind() == WaitKind::Runnable && wait.start_ns < wait.end_ns;
    for (wait, _) in selection.waits().filter(|(wait, _)| is_queued(wait)) {
        let density = wait.waited_ns as f64 / (wait.end_ns - wait.start_ns) as f64;
        let add_wait = |(_, index): &(i32, u64), bin: &mut Bin| {
            let start_ns = index * bin_ns;
            let overlap_ns = wait.end_ns.min(start_ns.saturating_add(bin_ns)) - wait.start_ns.max(start_ns);
            bin.queued.push((wait.thread, density * overlap_ns as f64));
            bin.queued_ns += density * overlap_ns as f64;
            ALONE * bin.queued_ns > bin.sampled_ns + bin_ns as f64
        };
        crowded.extend(
            bins.extract_if(key(wait.thread, wait.start_ns)..=key(wait.thread, wait.end_ns), add_wait),
        );
    }
    bins.append(&mut crowded);
    bins
}

/// The time of the user's code in those of `bins` in which several threads run it, and the most that do. A runtime's own
/// threads, such as a collector's, do not make a program parallel.
fn parallel_work(selection: &Selection, bins: &[&Bin]) -> (f64, usize) {
    let has_own = |frames: &[Frame]| selection.has_own(frames);
    let has_own_code = stacks::fold(selection.profile, has_own, |_, is_own, outer: bool| is_own || outer);
    let (mut parallel_ns, mut most_threads) = (0.0, 0);
    for bin in bins {
        let own = bin.samples.iter().filter(|sample| has_own_code[sample.stack as usize]);
        let threads = unordered_sums(own.map(|sample| (sample.thread, sample.weight_ns as f64)));
        let all_ns: f64 = threads.values().sum();
        if threads.values().all(|ns| *ns < ALONE * all_ns) {
            (parallel_ns, most_threads) = (parallel_ns + all_ns, threads.len().max(most_threads));
        }
    }
    (parallel_ns, most_threads)
}

/// A thread that was paused while others ran has that much left to do when they finish.
fn imbalance_ns(selection: &Selection) -> f64 {
    let samples = &selection.samples;
    let mut lags = FxHashMap::<_, u64>::default();
    for burst in selection.bursts() {
        let TimeRange { start_ns, end_ns } = burst.paused;
        let later = &samples[samples.partition_point(|sample| sample.time_ns < start_ns)..];
        if later
            .iter()
            .take_while(|sample| sample.time_ns < end_ns)
            .any(|sample| sample.thread != burst.thread)
        {
            *lags.entry(burst.thread).or_default() += end_ns.saturating_sub(start_ns);
        }
    }
    let (most_ns, all_ns) = (lags.values().copied().max().unwrap_or(0), lags.values().sum::<u64>());
    most_ns as f64 - (all_ns - most_ns) as f64 / (lags.len().max(2) - 1) as f64
}

/// The most time for which a thread can have been alone: that in which the second steadiest was blocked, or did not exist.
/// One that the host of a virtual machine keeps from running is neither, and leaves gaps in the samples too.
fn most_alone_ns(evidence: &Evidence) -> f64 {
    let (selection, mut lives) = (evidence.selection, FxHashMap::<ThreadId, (u64, u64)>::default());
    selection
        .samples
        .iter()
        .for_each(|sample| lives.entry(sample.thread).or_insert((sample.time_ns, 0)).1 = sample.time_ns);
    let away = |(thread, (first_ns, last_ns)): (ThreadId, (u64, u64))| {
        evidence.span_ns - last_ns.saturating_sub(first_ns) as f64
            + selection.thread_times()[thread as usize].blocked_ns as f64
    };
    let mut away_ns = Vec::from_iter(lives.into_iter().map(away));
    away_ns.sort_by(f64::total_cmp);
    let is_known = evidence.summary.totals.waits_measured;
    away_ns
        .first_chunk()
        .filter(|_| is_known)
        .map_or(f64::MAX, |[first, second]| first.max(0.0) + second.max(0.0))
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    // This takes the weights of single samples for nanoseconds, and is slow on millions of them.
    if !evidence.summary.weighs_time
        || selection.profile.threads.iter().all(|thread| thread.tid == thread.pid || thread.tid == 0)
    {
        return Vec::new();
    }
    let (least_ns, most_alone_ns) = (LEAST_SERIAL * evidence.span_ns, most_alone_ns(evidence));
    if most_alone_ns.min(selection.total_ns as f64) < least_ns {
        return Vec::new();
    }
    let all_bins = bins(selection);
    let weighed = |sample: &Sample| (sample.thread, sample.weight_ns as f64);
    let (serial, shared): (Vec<_>, Vec<_>) =
        all_bins.values().partition(|Bin { samples, queued, .. }| {
            heaviest(samples.iter().copied().map(weighed).chain(queued.iter().copied()))
                .is_some_and(|(_, share)| share >= ALONE)
        });
    // What a stack does while lookahead holds a thread up is taken to be like the rest of its time.
    let serial = serial.iter().flat_map(|bin| &bin.samples);
    let serial = unordered_sums(serial.map(|sample| (sample.stack, sample.weight_ns as f64)));
    let binned =
        all_bins.values().flat_map(|bin| &bin.samples).map(|sample| (sample.stack, sample.weight_ns as f64));
    let binned = unordered_sums(binned.filter(|(stack, _)| serial.contains_key(stack)));
    let all = selection.stacks.iter().map(|((stack, _), ns)| (*stack, *ns as f64));
    let serial = unordered_sums(
        all.filter_map(|(stack, ns)| Some((stack, ns * serial.get(&stack)? / binned[&stack]))),
    );
    let seen_ns: f64 = serial.values().sum();
    if seen_ns < least_ns {
        return Vec::new();
    }
    let (parallel_ns, most_threads) = parallel_work(selection, &shared);
    let cpus = f64::from(evidence.summary.run.cpus).min(most_threads as f64);
    // A thread that waits for a lock leaves another alone, and at the end is alone for as long while it catches up.
    let locked_ns = evidence.thread_ns(|row| row.wait().is_some() && evidence.role(row) == Some(Role::Locks));
    let serial_ns = seen_ns.min(most_alone_ns)
        - imbalance_ns(selection)
        - 2.0 * locked_ns / (most_threads as f64 - 1.0).max(1.0);
    let is_parallel = parallel_ns >= LEAST_PARALLEL * (serial_ns + parallel_ns) && cpus >= 2.0;
    if !is_parallel || locked_ns > seen_ns / 2.0 || serial_ns < least_ns {
        return Vec::new();
    }
    // Where stalls cost more than more threads would gain, they are the thing to fix.
    let saving = 1.0 - 1.0 / cpus;
    let stalls_more = |row: &Row| {
        evidence.table(row).is_some_and(|table| {
            table
                .share_of(|column| column.is_any_of(&MISSES))
                .max(table.share_of(|column| column.is_any_of(&MISPREDICTS)))
                > saving
        })
    };
    let alone = |row: &Row| match serial.get(&row.stack) {
        Some(ns) if row.wait().is_none() && !stalls_more(row) => {
            fraction(ns * serial_ns / seen_ns, row.time.wall_ns)
        }
        _ => 0.0,
    };
    let draft = |mut cost: Cost<'e, 'a>| {
        cost.saved_ns *= saving;
        let facts = [format!(
            "Up to {most_threads} threads work together, but for {} only one runs.",
            words::seconds(serial_ns)
        )];
        let advice = "Split this step between the threads too, even out their shares, or overlap it with the parallel part.";
        cost.explain(Gain::Work, "runs on one core while the other threads have nothing to do", facts, advice)
    };
    evidence.parts_of_rows(Scope::Function, alone).into_iter().map(draft).collect()
}
