//! Finds out about the data that a burst's costly accesses touch: its type, and with `--heap` where it was allocated.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{AccessKind, Burst, DataOrigin, EMPTY_STACK, Limit, LocationId, ModelledInstruction};
use whyslow_sys::{Pid, procfs};

use crate::stacks::Recorder;

/// Of a trace's modelled cycles, and of those that wait for memory.
const NOTABLE_WAIT: f64 = 0.08;
const NOTABLE_PART: f64 = 0.01;
/// Those that hit show which other fields the code uses.
const HOTTEST: usize = 32;
const HOTTEST_STORES: usize = 8;
/// The bursts in which one access's blocks are looked up.
const MOST_LOOKS: u32 = 4;

#[derive(Default)]
pub(super) struct DataFinder {
    looks: FxHashMap<LocationId, u32>,
}

fn waited(instruction: &ModelledInstruction) -> f64 {
    let misses = instruction.stalls.iter().filter(|stall| Limit::MISSES.contains(&stall.limit()));
    misses.map(|stall| f64::from(stall.cycles)).sum()
}

/// The model sees no misses that another thread causes, so with `has_threads` stores are wanted anyway. Each comes with
/// whether it may miss.
fn wanted(burst: &Burst, has_threads: bool) -> BTreeMap<LocationId, bool> {
    let stores = burst.accesses.iter().filter(|access| has_threads && access.kind() != AccessKind::Load);
    let mut wanted = BTreeMap::from_iter(stores.take(HOTTEST_STORES).map(|access| (access.location, true)));
    if let Some(modelled) = &burst.modelled {
        let (all, cycles): (f64, f64) = (
            modelled.instructions.iter().map(waited).sum(),
            modelled.blocks.iter().map(|block| f64::from(block.cycles)).sum(),
        );
        if all > NOTABLE_WAIT * cycles {
            let waiting =
                modelled.instructions.iter().filter(|instruction| waited(instruction) > NOTABLE_PART * all);
            wanted.extend(waiting.map(|instruction| (instruction.location, true)));
            burst
                .accesses
                .iter()
                .take(HOTTEST)
                .for_each(|access| _ = wanted.entry(access.location).or_default());
        }
    }
    wanted
}

impl DataFinder {
    /// `examples` are some of the addresses of each access.
    pub fn look_into(
        &mut self,
        burst: &Burst,
        examples: &FxHashMap<LocationId, &[u64]>,
        (pid, tid): (Pid, Pid),
        recorder: &mut Recorder,
    ) {
        for (location, may_miss) in
            wanted(burst, tid != pid || procfs::threads(pid).is_ok_and(|all| all.len() > 1))
        {
            let examples = examples.get(&location).copied().unwrap_or_default();
            recorder.name_data(pid, location, examples.first().copied());
            let looks = self.looks.entry(location).or_default();
            if may_miss && *looks < MOST_LOOKS {
                *looks += 1;
                let origins = origins(pid, location, examples, recorder);
                recorder.store.pending().facts.data_origins.extend(origins);
            }
        }
    }
}

fn origins(pid: Pid, location: LocationId, addresses: &[u64], recorder: &mut Recorder) -> Vec<DataOrigin> {
    let Recorder { heap: Some(heap), tasks, interner, .. } = recorder else { return Vec::new() };
    let mut origins = BTreeMap::new();
    for address in addresses {
        let block = heap.block_at(pid, *address, tasks, interner);
        let stack = block.map_or(EMPTY_STACK, |(stack, ..)| stack);
        let (block_bytes, offset) = block.map(|(_, bytes, offset)| (bytes, offset)).unzip();
        let origin =
            origins.entry(stack).or_insert(DataOrigin { location, stack, addresses: 0, block_bytes, offset });
        origin.addresses += 1;
        origin.block_bytes.take_if(|known| Some(*known) != block_bytes);
        origin.offset.take_if(|known| Some(*known) != offset);
    }
    origins.into_values().collect()
}
