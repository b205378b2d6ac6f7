//! Runs a window on the real machine and on better ones. The differences are what each limit costs.

use rustc_hash::FxHashMap;
use whyslow_profile::{Limit, ModelledBlock};

use crate::Addresses;
use crate::core::{Core, TICKS_PER_CYCLE, Ticks, cycles};
use crate::pipeline::{Charge, FirstTouches, Run, Scenario};
use crate::replays::Replays;
use crate::window::Window;

/// A limit with less of the critical path is not worth a run.
const LEAST_SHARE: f64 = 0.07;
const MAX_BLOCKS: usize = 2000;
const MISSES: [Limit; 3] = [Limit::L2, Limit::L3, Limit::Dram];
/// A run that lifts the first limit of a group lifts them all.
const LIFTED_TOGETHER: [&[Limit]; 15] = [
    &[Limit::CodeMiss, Limit::Decoder],
    &[Limit::SlowDecode, Limit::TakenBranches],
    &[Limit::Mispredict],
    &[Limit::IndirectMispredict],
    &[Limit::Tlb],
    &[Limit::BlockedForward],
    &[Limit::Alias],
    &[Limit::MemoryOrder],
    &[Limit::Split],
    &[Limit::Locked],
    &[Limit::Stores],
    &[Limit::Divider],
    &[Limit::Ports],
    &[Limit::Chain, Limit::L1],
    &[Limit::FalseDependency],
];

pub struct Scenarios {
    /// Of each event on the real machine.
    pub retirements: Vec<Ticks>,
    pub critical_path: Vec<Charge>,
    /// For each limit, what lifting it saves for each tick that it has on the critical path.
    pub savings: [f64; Limit::COUNT],
    pub unstalled: Vec<Ticks>,
    unstalled_path: Vec<Charge>,
    pub cached: Vec<Ticks>,
    nearest: Vec<Ticks>,
    farthest: Vec<Ticks>,
    shared: Vec<Ticks>,
}

fn path_of(run: &Run) -> Vec<Charge> {
    let mut path = Vec::new();
    run.critical_path(|charge| path.extend(Some(charge).filter(|charge| charge.limit != Limit::Width)));
    path
}

/// Whether a machine that always predicts and always hits is free of it.
fn needs_real_machine(limit: Limit) -> bool {
    MISSES.contains(&limit)
        || matches!(limit, Limit::Tlb | Limit::Stores | Limit::Mispredict | Limit::IndirectMispredict)
}

impl Scenarios {
    pub fn run(run: &mut Run, window: &Window, core: &Core, sibling_share: f64) -> Self {
        let real = Scenario { is_quick: true, ..Scenario::default() };
        run.simulate(window, core, Scenario::default());
        let (total, retirements, critical_path) = (run.ticks(), run.retirements().to_vec(), path_of(run));
        let mut critical = [0.0; Limit::COUNT];
        critical_path.iter().for_each(|charge| critical[charge.limit as usize] += charge.ticks as f64);
        let ticks_of = |limits: &[Limit]| limits.iter().map(|limit| critical[*limit as usize]).sum::<f64>();

        // A run that could make no difference is left out.
        let mut retirements_if = |matters: bool, scenario: Scenario, otherwise: &Vec<Ticks>| {
            if matters {
                run.simulate(window, core, scenario).retirements().to_vec()
            } else {
                otherwise.clone()
            }
        };
        let stalled = ticks_of(&MISSES) + ticks_of(&[Limit::Tlb, Limit::Stores]);
        let new_lines = window.accesses.iter().filter(|access| access.outcome.is_new_line).count() as Ticks;
        let is_uncertain = (new_lines * core.delays.dram) as f64 > LEAST_SHARE * total as f64;
        let [nearest, farthest] = [FirstTouches::Nearest, FirstTouches::Farthest].map(|first_touches| {
            retirements_if(is_uncertain, Scenario { first_touches, ..real }, &retirements)
        });
        let cached: Vec<_> =
            retirements_if(stalled > 0.0, Scenario { always_hits: true, ..real }, &retirements);
        run.simulate(
            window,
            core,
            Scenario { always_hits: true, always_predicts: true, ..Scenario::default() },
        );
        let (unstalled, unstalled_path) = (run.retirements().to_vec(), path_of(run));

        let shared = if sibling_share > 0.0 {
            run.simulate(window, &core.beside_sibling(sibling_share), real).retirements().to_vec()
        } else {
            retirements.clone()
        };

        let mut savings = [0.0; Limit::COUNT];
        let by_hitting = total.saturating_sub(cached.last().copied().unwrap_or(0)) as f64;
        let missing = ticks_of(&MISSES) + ticks_of(&[Limit::Stores]);
        MISSES.iter().for_each(|limit| savings[*limit as usize] = by_hitting / missing.max(1.0));
        for group in LIFTED_TOGETHER.iter().filter(|group| ticks_of(group) >= LEAST_SHARE * total as f64) {
            let lifted = run.simulate(window, core, Scenario { lifted: Some(group[0]), ..real }).ticks();
            let saving = total.saturating_sub(lifted) as f64 / ticks_of(group);
            group.iter().for_each(|limit| savings[*limit as usize] = saving);
        }
        Scenarios {
            retirements,
            critical_path,
            savings,
            unstalled,
            unstalled_path,
            cached,
            nearest,
            farthest,
            shared,
        }
    }

    pub fn blocks(
        &self,
        window: &Window,
        replays: &Replays,
        core: &Core,
        addresses: &mut Addresses,
    ) -> Vec<ModelledBlock> {
        #[derive(Default)]
        struct Sums {
            instructions: u32,
            end: u64,
            slots: Ticks,
            runs: [Ticks; 6],
            critical: [Ticks; Limit::COUNT],
        }
        let runs =
            [&self.unstalled, &self.cached, &self.retirements, &self.nearest, &self.farthest, &self.shared];
        let (mut by_block, mut start) = (FxHashMap::<u32, Sums>::default(), 0);
        for events in window.events.chunk_by(|event, next| event.block == next.block) {
            let (sums, end) = (by_block.entry(events[0].block).or_default(), start + events.len());
            sums.instructions += events.len() as u32;
            sums.end = sums.end.max(window.op(&events[events.len() - 1]).instruction.next_ip());
            sums.slots +=
                events.iter().map(|event| Ticks::from(window.op(event).timing.slots)).sum::<Ticks>();
            for (sum, run) in sums.runs.iter_mut().zip(runs) {
                *sum += run[end - 1] - start.checked_sub(1).map_or(0, |before| run[before]);
            }
            start = end;
        }
        let real = self.critical_path.iter().filter(|charge| needs_real_machine(charge.limit));
        for charge in
            real.chain(self.unstalled_path.iter().filter(|charge| !needs_real_machine(charge.limit)))
        {
            let block = window.events[charge.culprit as usize].block;
            by_block.entry(block).or_default().critical[charge.limit as usize] += charge.ticks;
        }

        let mut blocks: Vec<_> = by_block.into_iter().collect();
        blocks.sort_unstable_by_key(|(block, sums)| (std::cmp::Reverse(sums.runs[2]), *block));
        // Many blocks have less than a cycle each, so what rounding drops is carried over to the next.
        let mut carried: [Ticks; 7] = [TICKS_PER_CYCLE / 2; _];
        let keep = |(block, sums): (u32, Sums)| {
            let mut round = |sum: usize, ticks: Ticks| {
                let ticks = ticks + carried[sum];
                carried[sum] = ticks % TICKS_PER_CYCLE;
                (ticks / TICKS_PER_CYCLE) as u32
            };
            let [unstalled, cached, real, nearest, farthest, shared] =
                std::array::from_fn(|run| round(run, sums.runs[run]));
            let used =
                sums.critical.iter().rposition(|ticks| whole_cycles(*ticks) > 0).map_or(0, |last| last + 1);
            let start = window.ops[block as usize].instruction.ip();
            ModelledBlock {
                location: addresses.id(start),
                bytes: sums.end.saturating_sub(start) as u32,
                instructions: sums.instructions,
                retiring: round(sums.runs.len(), sums.slots * TICKS_PER_CYCLE / core.sizes.width as Ticks),
                unstalled,
                cached,
                cycles: real,
                cold_miss_delta_min: real.wrapping_sub(nearest) as i32,
                cold_miss_delta_max: farthest.wrapping_sub(real) as i32,
                sibling: shared.wrapping_sub(real) as i32,
                replay: replays.blocks.get(&block).copied(),
                critical: sums.critical[..used].iter().copied().map(whole_cycles).collect(),
            }
        };
        blocks.into_iter().take(MAX_BLOCKS).map(keep).collect()
    }
}

pub fn whole_cycles(ticks: Ticks) -> u32 {
    cycles(ticks).round() as u32
}
