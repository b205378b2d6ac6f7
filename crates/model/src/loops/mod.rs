//! Finds what bounds an iteration of each of the hottest innermost loops.

mod body;
mod chain;
mod shape;

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::loops::innermost_iterations;
use whyslow_profile::ModelledLoop;

use crate::Addresses;
use crate::core::{Core, Ports, Ticks};
use crate::scenarios::whole_cycles;
use crate::window::{Event, Window};

const MAX_LOOPS: usize = 8;
const LEAST_SHARE: f64 = 0.03;
const LONGEST_ITERATION: usize = 1000;
/// Enough for a chain to settle.
const STUDIED_ITERATIONS: usize = 24;

pub fn hottest(
    window: &Window,
    retirements: &[Ticks],
    core: &Core,
    addresses: &mut Addresses,
) -> Vec<ModelledLoop> {
    let ticks = |iterations: &[Range<usize>]| -> Ticks {
        iterations.iter().map(|events| retirements[events.end - 1] - retirements[events.start - 1]).sum()
    };
    let executed =
        window.events.iter().map(|event| window.op(event)).map(|op| (op.instruction.ip(), op.flow));
    let mut loops: Vec<_> = innermost_iterations(executed, LONGEST_ITERATION)
        .into_iter()
        .map(|(header, all)| (ticks(&all), header, all))
        .collect();
    loops.sort_by_key(|(ticks, header, _)| (Reverse(*ticks), *header));
    let least = LEAST_SHARE * retirements.last().copied().unwrap_or(0) as f64;

    let (mut kept, mut taken) = (Vec::new(), FxHashSet::default());
    for (ticks, header, iterations) in loops.into_iter().filter(|(ticks, ..)| *ticks as f64 >= least) {
        // A loop with several backward jumps is found from each.
        if kept.len() == MAX_LOOPS || taken.contains(&header) {
            continue;
        }
        let events = || iterations.iter().flat_map(|events| &window.events[events.clone()]);
        let starts =
            events().filter(|event| event.op == event.block).map(|event| window.op(event).instruction.ip());
        let blocks: Vec<_> = starts.filter(|start| taken.insert(*start)).collect();
        let visits: Vec<_> = iterations.chunk_by(|one, next| one.end == next.start).collect();
        let longest = visits.iter().copied().max_by_key(|visit| visit.len()).unwrap_or_default();
        let studied = &longest[..longest.len().min(STUDIED_ITERATIONS)];
        let shape::Verdict { shape, element_bytes, obstacle, hindrances } =
            shape::of(window, studied, addresses);
        kept.push(ModelledLoop {
            blocks: blocks.into_iter().map(|start| addresses.id(start)).collect(),
            iterations: iterations.len() as u32,
            visits: visits.len() as u32,
            instructions: events().count() as u32,
            cycles: whole_cycles(ticks),
            ports: port_use(window, events(), core)
                .into_iter()
                .map(|busy| busy / iterations.len() as f32)
                .collect(),
            chain: chain::slowest(window, studied, core, addresses),
            shape: shape.into(),
            element_bytes,
            obstacle: obstacle.into(),
            hindrances,
        });
    }
    kept
}

/// Spreads the micro-operations over their ports as evenly as can be, those with the least choice first.
fn port_use<'a>(window: &Window, events: impl Iterator<Item = &'a Event>, core: &Core) -> Vec<f32> {
    const PORTIONS: u32 = 64;
    let mut demands = FxHashMap::<Ports, u32>::default();
    for event in events {
        let (op, groups) = (window.op(event), &core.ports);
        let operations =
            op.timing.operations.map(|ports| if event.is_taken && ports != 0 { groups.taken } else { ports });
        let memory = window.accesses_of(event).iter().flat_map(|access| {
            let data = if op.is_vector { groups.vector_store_data } else { groups.store_data };
            [
                if access.loads { groups.load } else { groups.store_address },
                if access.stores { data } else { 0 },
            ]
        });
        for ports in operations.into_iter().chain(memory).filter(|ports| *ports != 0) {
            *demands.entry(ports).or_default() += 1;
        }
    }
    let mut demands: Vec<_> = demands.into_iter().collect();
    demands.sort_unstable_by_key(|(ports, _)| (ports.count_ones(), *ports));
    let mut busy = vec![0f32; core.port_names.len()];
    for (ports, count) in demands {
        for _ in 0..PORTIONS {
            let allowed = busy.iter_mut().enumerate().filter(|(port, _)| ports >> port & 1 == 1);
            if let Some((_, least)) = allowed.min_by(|a, b| a.1.total_cmp(b.1)) {
                *least += count as f32 / PORTIONS as f32;
            }
        }
    }
    busy
}
