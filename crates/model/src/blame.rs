//! Adds up what each instruction missed, mispredicted and held up.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyslow_profile::{Limit, Misses, ModelledInstruction, Stall};

use crate::Addresses;
use crate::core::{TICKS_PER_CYCLE, Ticks};
use crate::op::{NO_VALUE, VALUES};
use crate::scenarios::{Scenarios, whole_cycles};
use crate::window::{Access, Earlier, Level, Prefetch, Translation, Window};

const MAX_INSTRUCTIONS: usize = 250;
const PATH_BRANCHES: usize = 4;
/// A value counts as coming from a miss for this many instructions. After that a window would have got past it.
const MISS_SHADOW: usize = 300;
/// What an event counts for in choosing the instructions to keep, even if nothing waited for it.
const EVENT_WEIGHT: Ticks = 2 * TICKS_PER_CYCLE;

/// Boyer and Moore's vote for the commonest of many values.
#[derive(Default)]
struct Vote<T> {
    leader: T,
    lead: u32,
}

impl<T: PartialEq> Vote<T> {
    fn cast(&mut self, value: T) {
        match self.lead {
            _ if value == self.leader => self.lead += 1,
            0 => (self.leader, self.lead) = (value, 1),
            _ => self.lead -= 1,
        }
    }
}

#[derive(Default)]
struct Sums {
    executions: u32,
    mispredicts: u32,
    misses: Misses,
    critical: [Ticks; Limit::COUNT],
    path: Vote<[u64; PATH_BRANCHES]>,
    /// The store that is in a load's way, and the one that it reads.
    store: Vote<Option<u64>>,
    source: Vote<Option<u64>>,
}

impl Sums {
    fn weight(&self) -> Ticks {
        let Misses { l2, l3, dram, .. } = self.misses;
        self.critical.iter().sum::<Ticks>() + EVENT_WEIGHT * Ticks::from(self.mispredicts + l2 + l3 + dram)
    }

    fn count(&mut self, access: &Access, is_dependent: bool) {
        let (misses, outcome) = (&mut self.misses, &access.outcome);
        misses.page_walks += u32::from(outcome.translation == Translation::Walk);
        match outcome.level {
            Level::L1 => return,
            Level::L2 => misses.l2 += 1,
            Level::L3 => misses.l3 += 1,
            Level::Dram => misses.dram += 1,
        }
        misses.prefetched += u32::from(outcome.prefetch != Prefetch::None);
        misses.conflicts += u32::from(outcome.conflicts);
        misses.dependent += u32::from(is_dependent);
        misses.stores += u32::from(!access.loads);
        misses.used_bytes += access.used_bytes.count_ones();
        misses.extent_bytes = misses.extent_bytes.max(access.extent_bytes as u64);
    }
}

pub fn instructions(
    window: &Window,
    scenarios: &Scenarios,
    addresses: &mut Addresses,
) -> Vec<ModelledInstruction> {
    // Overlapping blocks each have an op for the same instruction.
    let (mut all, mut by_address) = (Vec::<(u64, Sums)>::new(), FxHashMap::default());
    let mut by_op = vec![u32::MAX; window.ops.len()];
    let mut owners = Vec::with_capacity(window.accesses.len());
    // For each value, the latest event that missed and that it comes from.
    let (mut missed_at, mut path) = ([None::<usize>; VALUES], [0; PATH_BRANCHES]);
    for (index, event) in window.events.iter().enumerate() {
        let (op, accesses) = (window.op(event), window.accesses_of(event));
        let address = op.instruction.ip();
        if by_op[event.op as usize] == u32::MAX {
            by_op[event.op as usize] = *by_address.entry(address).or_insert_with(|| {
                all.push((address, Sums::default()));
                all.len() as u32 - 1
            });
        }
        let sums = &mut all[by_op[event.op as usize] as usize].1;
        sums.executions += 1;
        sums.mispredicts += u32::from(event.is_mispredicted);
        let latest = |values: &[u8]| values.iter().filter_map(|value| missed_at[usize::from(*value)]).max();
        let is_dependent = latest(&op.address_sources).is_some_and(|miss| index - miss < MISS_SHADOW);
        for access in accesses {
            owners.push(address);
            sums.count(access, is_dependent);
            match access.earlier {
                Earlier::Overlaps(store) | Earlier::Aliases(store) => {
                    sums.store.cast(Some(owners[store as usize]))
                }
                Earlier::Covers(store) => sums.source.cast(Some(owners[store as usize])),
                Earlier::None => {}
            }
        }
        if event.is_mispredicted || accesses.iter().any(|access| access.outcome.level != Level::L1) {
            sums.path.cast(path);
        }
        let waits_for_line = |access: &Access| {
            let filler = access.filler.map_or(access, |filler| &window.accesses[filler as usize]);
            access.loads && filler.outcome.level != Level::L1 && filler.outcome.prefetch == Prefetch::None
        };
        let source = if accesses.iter().any(waits_for_line) {
            Some(index)
        } else {
            latest(&op.sources).max(latest(&op.address_sources))
        };
        op.targets
            .iter()
            .filter(|target| **target != NO_VALUE)
            .for_each(|target| missed_at[usize::from(*target)] = source);
        if event.is_taken {
            path.rotate_left(1);
            path[PATH_BRANCHES - 1] = address;
        }
    }
    for charge in &scenarios.critical_path {
        let op = window.events[charge.culprit as usize].op;
        all[by_op[op as usize] as usize].1.critical[charge.limit as usize] += charge.ticks;
    }

    all.retain(|(_, sums)| sums.weight() >= EVENT_WEIGHT);
    all.sort_by_cached_key(|(address, sums)| (Reverse(sums.weight()), *address));
    let keep = |(address, sums): (u64, Sums)| {
        let stall = |limit: Limit| {
            let ticks = sums.critical[limit as usize];
            let saved = (ticks as f64 * scenarios.savings[limit as usize]) as Ticks;
            Stall { limit: limit.into(), cycles: whole_cycles(ticks), saved: whole_cycles(saved) }
        };
        let store = if sums.critical[Limit::MemoryOrder as usize] > 0 {
            sums.source.leader
        } else {
            sums.store.leader
        };
        ModelledInstruction {
            location: addresses.id(address),
            executions: sums.executions,
            mispredicts: sums.mispredicts,
            misses: Some(sums.misses).filter(|misses| *misses != Misses::default()),
            stalls: Limit::all().map(stall).filter(|stall| stall.cycles > 0).collect(),
            path: sums
                .path
                .leader
                .iter()
                .filter(|branch| **branch != 0)
                .map(|branch| addresses.id(*branch))
                .collect(),
            store: store.map(|store| addresses.id(store)),
        }
    };
    all.into_iter().take(MAX_INSTRUCTIONS).map(keep).collect()
}
