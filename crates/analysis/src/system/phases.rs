//! Cuts a run into stretches that do different things.
//!
//! Each short bin of time gets a mix: how much of it went to each hot function, to page faults, to other kernel work,
//! and to nothing. Dynamic programming finds, for each number of phases, the cuts that leave the mixes closest to their
//! phase's mean. The most phases are taken that all differ plainly from their neighbours, and that account for most of
//! the variation; so noise and a quick rhythm give none.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, Sample, WaitKind};

use crate::explanation::explain;
use crate::{Activity, Explanation, Filter, KernelEntry, Selection, heaviest_first, kernel};

const MOST_BINS: u64 = 160;
const SAMPLES_IN_A_BIN: u64 = 20;
const SHORTEST_BIN_NS: u64 = 20_000_000;
const FEWEST_BINS_IN_A_PHASE: usize = 6;
const MOST_PHASES: usize = 6;
/// The share of the time that two neighbours must spend differently.
const LEAST_DIFFERENCE: f64 = 0.5;
const LEAST_EXPLAINED: f64 = 0.6;

const HOT_FUNCTIONS: usize = 12;
/// The parts of a mix that follow the hot functions.
const OTHER_CODE: usize = HOT_FUNCTIONS;
const FAULTS: usize = HOT_FUNCTIONS + 1;
/// System calls and waiting are one part, since writing to a disk swings between them.
const OUTSIDE: usize = HOT_FUNCTIONS + 2;
/// Not a share: it grows with the logarithm of the number of CPUs in use.
const WIDTH: usize = HOT_FUNCTIONS + 3;
type Mix = [f64; HOT_FUNCTIONS + 4];

#[derive(Clone, Debug, PartialEq)]
pub struct Phase<'a> {
    /// As `Filter::time_ns` takes it.
    pub time_ns: Range<u64>,
    pub activity: Activity,
    pub explanation: Explanation<'a>,
}

pub(super) fn phases<'a>(selection: &Selection<'a>, range: &Range<u64>) -> Vec<Phase<'a>> {
    let span_ns = range.end.saturating_sub(range.start);
    let least_ns = SHORTEST_BIN_NS.max(selection.profile.run.period_ns.saturating_mul(SAMPLES_IN_A_BIN));
    let bin_ns = (span_ns / MOST_BINS).max(least_ns).div_ceil(10_000_000).saturating_mul(10_000_000);
    let bins = bins(selection, range.start, bin_ns, (span_ns / bin_ns) as usize);
    let cuts = cuts(&bins);
    let time_of = |bin: usize| if bin == bins.len() { range.end } else { range.start + bin as u64 * bin_ns };
    let phase = |ends: &[usize]| {
        let time_ns = time_of(ends[0])..time_of(ends[1]);
        let stretch =
            selection.with(Filter { time_ns: Some(time_ns.clone()), ..Filter::clone(&selection.filter) });
        let explanation = explain(&stretch);
        Phase { time_ns, activity: explanation.activity, explanation }
    };
    cuts.windows(2).map(phase).collect()
}

/// The weight and the mix of each.
fn bins(selection: &Selection, start_ns: u64, bin_ns: u64, count: usize) -> Vec<(f64, Mix)> {
    let function = |stack| {
        let mut functions = selection.compiled(stack).filter(|function| !selection.is_system(*function));
        functions.next().or_else(|| selection.compiled(stack).next())
    };
    let mut weights = FxHashMap::<Option<FunctionId>, u64>::default();
    selection.stacks.iter().for_each(|((stack, _), ns)| *weights.entry(function(*stack)).or_default() += ns);
    let hot: Vec<_> = heaviest_first(weights).into_iter().take(HOT_FUNCTIONS).map(|(id, _)| id).collect();
    let mut parts = vec![None::<u8>; selection.profile.stacks.len() + 1];
    let mut part_of = |sample: &Sample| {
        let find = || match kernel::entry_of(selection, sample.stack) {
            Some(KernelEntry::PageFault) => FAULTS,
            Some(_) => OUTSIDE,
            None => {
                let function = function(sample.stack);
                hot.iter().position(|id| *id == function).unwrap_or(OTHER_CODE)
            }
        };
        usize::from(*parts[sample.stack as usize].get_or_insert_with(|| find() as u8))
    };
    let index = |time_ns: u64| (time_ns.saturating_sub(start_ns) / bin_ns) as usize;
    let mut bins = vec![(bin_ns as f64, Mix::default()); count];
    for sample in selection.samples.iter().filter(|sample| !sample.inferred && !selection.is_idle(sample)) {
        if let Some((_, mix)) = bins.get_mut(index(sample.time_ns)) {
            mix[part_of(sample)] += sample.weight_ns as f64;
        }
    }
    // Time that is taken from the program says nothing about what the program does.
    let mut take = |from_ns: u64, to_ns: u64, taken_ns: u64| {
        for (bin, (length_ns, _)) in bins.iter_mut().enumerate().take(index(to_ns) + 1).skip(index(from_ns)) {
            let own_ns = start_ns + bin as u64 * bin_ns;
            let overlap_ns = to_ns.min(own_ns + bin_ns).saturating_sub(from_ns.max(own_ns));
            *length_ns -= taken_ns as f64 * crate::share(overlap_ns, to_ns.saturating_sub(from_ns));
        }
    };
    let bursts = selection.profile.bursts.iter();
    let held_up = bursts.flat_map(|burst| burst.competed.iter().chain([&burst.paused]));
    for pause in held_up.chain(&selection.profile.unrecorded) {
        take(pause.start_ns, pause.end_ns, pause.end_ns.saturating_sub(pause.start_ns));
    }
    for (wait, _) in selection.waits().filter(|(wait, _)| wait.kind() == WaitKind::Runnable) {
        take(wait.start_ns, wait.end_ns, wait.waited_ns);
    }
    for (length_ns, mix) in &mut bins {
        let cpu_ns: f64 = mix.iter().sum();
        mix[OUTSIDE] += (*length_ns - cpu_ns).max(0.0);
        let all_ns = cpu_ns.max(*length_ns).max(1.0);
        mix.iter_mut().for_each(|part| *part /= all_ns);
        let cpus = f64::from(selection.profile.run.cpus.max(1));
        mix[WIDTH] = (cpu_ns / bin_ns as f64).clamp(1.0, cpus).log2().min(3.0) * 1.2;
        *length_ns = all_ns.min(bin_ns as f64);
    }
    bins
}

/// The first bin of each phase, and then the number of bins. Empty if there is only one phase.
fn cuts(bins: &[(f64, Mix)]) -> Vec<usize> {
    // Before each bin: the weight, the weighted mixes, and the weighted squares.
    let mut sums = vec![(0.0, Mix::default(), 0.0)];
    for (weight, mix) in bins {
        let (all, mixes, squares) = sums[sums.len() - 1];
        let square: f64 = mix.iter().map(|part| part * part).sum();
        sums.push((
            all + weight,
            std::array::from_fn(|part| mixes[part] + weight * mix[part]),
            squares + weight * square,
        ));
    }
    let mean = |from: usize, to: usize| -> Mix {
        std::array::from_fn(|part| (sums[to].1[part] - sums[from].1[part]) / (sums[to].0 - sums[from].0))
    };
    let scatter = |from: usize, to: usize| {
        sums[to].2
            - sums[from].2
            - (sums[to].0 - sums[from].0) * mean(from, to).iter().map(|part| part * part).sum::<f64>()
    };
    // By end, and then by start.
    let scatters =
        Vec::from_iter((0..=bins.len()).map(|to| Vec::from_iter((0..to).map(|from| scatter(from, to)))));
    let differ = |ends: &[usize]| {
        let (first, second) = (mean(ends[0], ends[1]), mean(ends[1], ends[2]));
        first.iter().zip(second).map(|(a, b)| (a - b).abs()).sum::<f64>() / 2.0 >= LEAST_DIFFERENCE
    };
    // Bins that were all taken from the program are no phase.
    let least_weight = sums[bins.len()].0 / bins.len() as f64 * FEWEST_BINS_IN_A_PHASE as f64 / 3.0;
    // For each end, the least scatter that this many phases leave before it, and their cuts.
    let mut best = vec![None; bins.len() + 1];
    best[0] = Some((0.0, vec![0]));
    let (mut chosen, mut chosen_scatter) = (Vec::new(), scatter(0, bins.len()) * (1.0 - LEAST_EXPLAINED));
    for _ in 0..MOST_PHASES {
        let extend = |end: usize| {
            let starts = best[..(end + 1).saturating_sub(FEWEST_BINS_IN_A_PHASE)].iter().zip(0..);
            let starts =
                starts.filter(|(_, start): &(_, usize)| sums[end].0 - sums[*start].0 >= least_weight);
            let options = starts.filter_map(|(before, start): (&Option<(f64, Vec<usize>)>, usize)| {
                before.as_ref().map(|(left, cuts)| (left + scatters[end][start], cuts))
            });
            options
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map(|(left, cuts)| (left, [&cuts[..], &[end]].concat()))
        };
        best = (0..=bins.len()).map(extend).collect();
        if let Some((left, cuts)) = &best[bins.len()]
            && cuts.len() > 2
            && *left < chosen_scatter
            && cuts.windows(3).all(differ)
        {
            (chosen, chosen_scatter) = (cuts.clone(), *left);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(stacks: &[(&str, u64)], idle_ms: u64) -> Vec<(u64, Activity)> {
        let mut profile = crate::test_profile::profile(stacks);
        profile.totals.wall_ns += idle_ms * 1_000_000;
        let filter = Filter::default();
        let phases = phases(&Selection::new(&profile, &filter), &(0..profile.totals.wall_ns));
        phases.iter().map(|phase| (phase.time_ns.start / 1_000_000, phase.activity)).collect()
    }

    #[test]
    fn each_stretch_of_different_work_is_a_phase() {
        use Activity::*;
        let stacks = [
            ("main load [kernel]:page_fault", 400),
            ("main sort", 800),
            ("main sum", 200),
            ("main [kernel]:sys_fsync", 300),
        ];
        assert_eq!(found(&stacks, 0), [(0, PageFaults), (400, Computing), (1200, Computing), (1400, Disk)]);
        assert_eq!(found(&stacks[1..2], 600), [(0, Computing), (800, Waiting)]);
    }

    #[test]
    fn time_in_which_whyslow_competes_is_no_phase() {
        let mut profile = crate::test_profile::profile(&[("main sort", 1200)]);
        let competed = whyslow_profile::TimeRange { start_ns: 400_000_000, end_ns: 700_000_000 };
        profile.bursts = vec![whyslow_profile::Burst { competed: Some(competed), ..Default::default() }];
        let filter = Filter::default();
        assert_eq!(phases(&Selection::new(&profile, &filter), &(0..profile.totals.wall_ns)), []);
    }

    #[test]
    fn a_rhythm_or_a_blip_is_none() {
        assert_eq!(found(&[("main sort", 70), ("main sum", 50)].repeat(20), 0), []);
        assert_eq!(found(&[("main sort", 200), ("main sum", 200)].repeat(7), 0), []);
        assert_eq!(found(&[("main sort", 900), ("main sum", 30), ("main sort", 900)], 0), []);
        assert_eq!(found(&[], 0), []);
    }
}
