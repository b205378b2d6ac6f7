//! Brings a profile's numbers within what a recording can hold, so that whoever reads it may add and multiply freely.
//!
//! One absurd number should not cost the whole profile, so it is limited and not refused. `docs/limits.md` has the limits.

use std::ops::RangeInclusive;

use crate::*;

/// Over two years.
const LATEST_NS: u64 = 1 << 56;
/// Of all amounts of one kind: 36 years of CPU time.
const MOST_IN_ALL: u64 = 1 << 60;
/// Of anything that one trace counts.
const MOST_IN_A_TRACE: u64 = 1 << 40;
/// Of anything that the model counts in one trace, whose windows are a part of it.
const MOST_MODELLED: u32 = 1 << 30;
/// Of the size of an operand or a core.
const WIDEST: u32 = 1 << 16;
/// The year 9999.
const LATEST_UNIX_S: u64 = 253_402_300_799;
const SHARE: RangeInclusive<f64> = 0.0..=1.0;
const AMOUNT: RangeInclusive<f64> = 0.0..=MOST_IN_ALL as f64;

#[derive(Default)]
struct Bounds {
    has_limited: bool,
}

impl Bounds {
    fn at_most<'a, T: Ord + Copy + 'a>(&mut self, most: T, values: impl IntoIterator<Item = &'a mut T>) {
        for value in values.into_iter().filter(|value| **value > most) {
            (*value, self.has_limited) = (most, true);
        }
    }

    fn times<'a>(&mut self, times_ns: impl IntoIterator<Item = &'a mut u64>) {
        self.at_most(LATEST_NS, times_ns);
    }

    fn ranges<'a>(&mut self, ranges: impl IntoIterator<Item = &'a mut TimeRange>) {
        self.times(ranges.into_iter().flat_map(|range| [&mut range.start_ns, &mut range.end_ns]));
    }

    fn sum<'a>(&mut self, amounts: impl IntoIterator<Item = &'a mut u64>) {
        let mut left = MOST_IN_ALL;
        for amount in amounts {
            self.at_most(left, [&mut *amount]);
            left -= *amount;
        }
    }

    fn burst(&mut self, burst: &mut Burst) {
        self.ranges(burst.disturbed.iter_mut().chain(&mut burst.competed).chain([&mut burst.paused]));
        measured(&mut burst.rate, 1e-9..=1e3);
        burst.gauges.retain(|gauge| {
            (0.0..=1e9).contains(&gauge.per_instruction) && (1e-9..=1e9).contains(&gauge.per_ns)
        });
        measured(&mut burst.clock_hz, 1e3..=1e12);
        self.at_most(MOST_IN_A_TRACE, traced_counts(burst));
        self.at_most(WIDEST, burst.accesses.iter_mut().map(|access| &mut access.size));
        for unit in burst.work.iter_mut().flat_map(|work| &mut work.units) {
            let Scans { instruction_squares, line_squares, .. } = &mut unit.scans;
            [instruction_squares, line_squares].into_iter().for_each(|sum| *sum = within(*sum, AMOUNT));
        }
        burst.modelled.iter_mut().for_each(|modelled| self.modelled(modelled));
    }

    fn modelled(&mut self, modelled: &mut Modelled) {
        let most_cycles = MOST_MODELLED as f32;
        modelled.sibling_share = within(modelled.sibling_share.into(), SHARE) as f32;
        let cycles = |value: &mut f32| *value = within((*value).into(), 0.0..=most_cycles.into()) as f32;
        if let Some(machine) = &mut modelled.machine {
            machine.latency_cycles.iter_mut().chain([&mut machine.denormal_cycles]).for_each(cycles);
            for roofs in machine.roofs.iter_mut() {
                let peaks =
                    [&mut roofs.scalar_flops, &mut roofs.vector_flops, &mut roofs.vector_integer_operations];
                roofs
                    .bytes
                    .iter_mut()
                    .chain(peaks)
                    .for_each(|peak| *peak = within((*peak).into(), 1e-3..=WIDEST.into()) as f32);
            }
            self.at_most(WIDEST, [&mut machine.width, &mut machine.vector_bytes]);
            self.at_most(MOST_IN_A_TRACE, machine.cache_bytes.iter_mut().chain([&mut machine.tlb_entries]));
        }
        for misses in modelled.instructions.iter_mut().filter_map(|instruction| instruction.misses.as_mut()) {
            let counts = [&mut misses.l2, &mut misses.l3, &mut misses.dram, &mut misses.page_walks];
            self.at_most(MOST_MODELLED / 4, counts);
        }
        let of_blocks = modelled.blocks.iter_mut().filter_map(|block| block.replay.as_mut());
        let replays = of_blocks.chain(modelled.replays.iter_mut().map(|window| &mut window.cycles));
        replays.flat_map(|replay| replay.figures()).for_each(cycles);
        for hot_loop in &mut modelled.loops {
            let links = hot_loop.chain.iter_mut().map(|link| &mut link.cycles);
            hot_loop.ports.iter_mut().chain(links).for_each(cycles);
            self.at_most(WIDEST, [&mut hot_loop.element_bytes]);
        }
    }
}

fn traced_counts(burst: &mut Burst) -> impl Iterator<Item = &mut u64> {
    let blocks = burst
        .blocks
        .iter_mut()
        .flat_map(|block| [&mut block.executions, &mut block.bytes_loaded, &mut block.bytes_stored]);
    let branches = burst.branches.iter_mut().flat_map(|branch| {
        let trips = branch
            .trips
            .iter_mut()
            .flat_map(|trips| [&mut trips.visits, &mut trips.iterations, &mut trips.longest_partial]);
        let targets = branch.targets.iter_mut().map(|target| &mut target.count);
        trips.chain(targets).chain([&mut branch.taken, &mut branch.not_taken])
    });
    let paths = burst.paths.iter_mut().flat_map(|path| [&mut path.instructions, &mut path.executions]);
    let accesses = burst.accesses.iter_mut().flat_map(|access| {
        let AccessCount { count, lines, used_bytes, misaligned, line_splits, ranges, .. } = access;
        ranges.iter_mut().map(|range| &mut range.count).chain([
            count,
            lines,
            used_bytes,
            misaligned,
            line_splits,
        ])
    });
    let whole = [&mut burst.instructions, &mut burst.detailed_instructions];
    let work = burst
        .work
        .iter_mut()
        .flat_map(|work| work.units.iter_mut().flat_map(Unit::counts).chain([&mut work.instructions]));
    blocks.chain(branches).chain(paths).chain(accesses).chain(whole).chain(work)
}

/// A value that cannot be true was not measured.
fn measured(value: &mut Option<f64>, possible: RangeInclusive<f64>) {
    *value = value.filter(|value| possible.contains(value));
}

fn within(value: f64, possible: RangeInclusive<f64>) -> f64 {
    if value.is_nan() { *possible.start() } else { value.clamp(*possible.start(), *possible.end()) }
}

impl Profile {
    pub(crate) fn bound_numbers(&mut self) {
        let mut bounds = Bounds::default();
        self.bound_times(&mut bounds);
        self.bound_sums(&mut bounds);
        self.bound_fractions();
        self.bursts.iter_mut().for_each(|burst| bounds.burst(burst));
        bounds.sum(self.bursts.iter_mut().flat_map(traced_counts));
        bounds
            .at_most(WIDEST, self.operations.iter_mut().flat_map(|op| [&mut op.vector_bits, &mut op.flops]));
        if bounds.has_limited {
            self.warnings.push(
                "The file has numbers that are too large to be true, so some figures are wrong. Record again."
                    .into(),
            );
        }
    }

    fn bound_times(&mut self, bounds: &mut Bounds) {
        bounds.at_most(LATEST_UNIX_S, [&mut self.run.started_unix_s]);
        bounds.times([&mut self.run.period_ns, &mut self.totals.wall_ns]);
        bounds.times(self.samples.iter_mut().map(|sample| &mut sample.time_ns));
        bounds.times(self.event_samples.iter_mut().map(|sample| &mut sample.time_ns));
        let activity = self.activity.iter_mut().flat_map(|activity| &mut activity.samples);
        bounds.times(activity.map(|sample| &mut sample.time_ns));
        bounds.times(self.waits.iter_mut().flat_map(|wait| [&mut wait.start_ns, &mut wait.end_ns]));
        bounds.times(self.intervals.iter_mut().flat_map(|span| [&mut span.start_ns, &mut span.end_ns]));
        bounds.times(self.instances.iter_mut().map(|instance| &mut instance.start_ns));
        bounds.times(self.delays.iter_mut().map(|delay| &mut delay.time_ns));
        bounds.ranges(&mut self.unrecorded);
    }

    fn bound_sums(&mut self, bounds: &mut Bounds) {
        let Totals { user_ns, system_ns, lost_samples, .. } = &mut self.totals;
        bounds.sum(user_ns.iter_mut().chain(system_ns).chain([lost_samples]));
        bounds.sum(self.samples.iter_mut().map(|sample| &mut sample.weight_ns));
        bounds.sum(self.event_samples.iter_mut().map(|sample| &mut sample.count));
        bounds.sum(self.waits.iter_mut().map(|wait| &mut wait.waited_ns));
        bounds.sum(self.delays.iter_mut().map(|delay| &mut delay.lost_ns));
        bounds.sum(self.bursts.iter_mut().map(|burst| &mut burst.overhead_ns));
        bounds.sum(self.intervals.iter_mut().map(|interval| &mut interval.cost_ns));
        bounds.sum(self.instances.iter_mut().map(|instance| &mut instance.length_ns));
        bounds.sum(self.counted.iter_mut().flat_map(|all| &mut all.cores).map(|core| &mut core.cpu_ns));
        bounds
            .sum(self.heap.iter_mut().flat_map(|heap| &mut heap.allocations).flat_map(Allocations::amounts));
        bounds.sum(self.call_paths.iter_mut().flat_map(|path| {
            let CallPath { count, self_ns, total_ns, wait_ns, total_wait_ns, probe_ns, .. } = path;
            [count, self_ns, total_ns, wait_ns, total_wait_ns, probe_ns]
        }));
        bounds.sum(self.region_totals.iter_mut().flat_map(|totals| {
            let RegionTotals { unlisted, counted, instructions, cycles, .. } = totals;
            [unlisted, counted, instructions, cycles]
        }));
        bounds.sum(self.region_totals.iter_mut().flat_map(|totals| {
            let RegionTotals { retiring, bad_speculation, frontend_bound, backend_bound, .. } = totals;
            [retiring, bad_speculation, frontend_bound, backend_bound]
        }));
    }

    fn bound_fractions(&mut self) {
        measured(&mut self.run.duty_share, f64::MIN_POSITIVE..=1.0);
        self.events.iter_mut().for_each(|event| measured(&mut event.coverage, SHARE));
        self.probes.iter_mut().for_each(|probes| probes.cost_ns = within(probes.cost_ns, AMOUNT));
        for core in self.counted.iter_mut().flat_map(|counted| &mut counted.cores) {
            measured(&mut core.instructions, AMOUNT);
            measured(&mut core.cycles, AMOUNT);
            for node in &mut core.nodes {
                (node.share, node.coverage) = (within(node.share, SHARE), within(node.coverage, SHARE));
            }
        }
    }
}

#[test]
fn absurd_numbers_are_limited_with_a_warning() {
    let wait = Wait { end_ns: u64::MAX, waited_ns: u64::MAX / 32, ..Wait::default() };
    let burst = Burst { rate: Some(f64::NAN), clock_hz: Some(3e9), ..Burst::default() };
    let mut profile = Profile { waits: vec![wait; 100], bursts: vec![burst], ..Profile::default() };
    profile.bound_numbers();
    assert_eq!(profile.waits.iter().map(|wait| wait.waited_ns).sum::<u64>(), MOST_IN_ALL);
    assert_eq!((profile.waits[0].waited_ns, profile.waits[0].end_ns), (u64::MAX / 32, LATEST_NS));
    assert_eq!((profile.bursts[0].rate, profile.bursts[0].clock_hz), (None, Some(3e9)));
    assert!(profile.warnings.remove(0).contains("too large"));
    let bounded = profile.clone();
    profile.bound_numbers();
    assert_eq!(profile, bounded);
}
