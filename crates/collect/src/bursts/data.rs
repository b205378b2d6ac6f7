//! Chooses the accesses whose types are worth reading DWARF for.

use whyslow_profile::{AccessKind, Burst, Limit, LocationId, ModelledInstruction};

/// Of a trace's modelled cycles, and of those that wait for memory.
const NOTABLE_WAIT: f64 = 0.08;
const NOTABLE_PART: f64 = 0.01;
/// Those that hit show which other fields the code uses.
const HOTTEST: usize = 32;
const HOTTEST_STORES: usize = 8;

fn waited(instruction: &ModelledInstruction) -> f64 {
    let is_miss = |limit| matches!(limit, Limit::L2 | Limit::L3 | Limit::Dram | Limit::Tlb | Limit::Stores);
    instruction
        .stalls
        .iter()
        .filter(|stall| is_miss(stall.limit()))
        .map(|stall| f64::from(stall.cycles))
        .sum()
}

/// The model sees no misses that another thread causes, so with `has_threads` stores are wanted anyway.
pub(super) fn wanted(burst: &Burst, has_threads: bool) -> Vec<LocationId> {
    let stores = burst.accesses.iter().filter(|access| has_threads && access.kind() != AccessKind::Load);
    let mut wanted = Vec::from_iter(stores.take(HOTTEST_STORES).map(|access| access.location));
    if let Some(modelled) = &burst.modelled {
        let (all, cycles): (f64, f64) = (
            modelled.instructions.iter().map(waited).sum(),
            modelled.blocks.iter().map(|block| f64::from(block.cycles)).sum(),
        );
        if all > NOTABLE_WAIT * cycles {
            let waiting =
                modelled.instructions.iter().filter(|instruction| waited(instruction) > NOTABLE_PART * all);
            wanted.extend(waiting.map(|instruction| instruction.location));
            wanted.extend(burst.accesses.iter().take(HOTTEST).map(|access| access.location));
        }
    }
    wanted
}
