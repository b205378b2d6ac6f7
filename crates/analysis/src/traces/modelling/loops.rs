//! The hot innermost loops, over the whole run.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Link, Location, LocationId, LoopShape, Machine, ModelledLoop, ModuleId};

use super::bursts::ModelledBurst;
use crate::traces::{Traces, covers, merged};
use crate::{Breakdown, Site};

const MAX_LOOPS: usize = 20;
const LEAST_SHARE: f64 = 0.01;

/// An innermost loop.
#[derive(Clone, Debug, PartialEq)]
pub struct HotLoop<'a> {
    /// Its first instruction.
    pub site: Site<'a>,
    pub breakdown: Breakdown,
    /// Over the whole run. `None` if no burst could be timed.
    pub iterations: Option<f64>,
    /// This and the rest are for one iteration, by the model.
    pub instructions: f64,
    pub cycles: f64,
    /// Each port's busy cycles, busiest first.
    pub ports: Vec<(&'a str, f64)>,
    /// The slowest chain from one iteration to the next: each instruction, its opcode and its cycles.
    pub chain: Vec<(Site<'a>, &'a str, f64)>,
    pub(crate) shape: LoopShape,
}

pub(crate) struct LoopEvidence<'a> {
    pub shown: HotLoop<'a>,
    pub header: LocationId,
    /// Sorted and disjoint.
    pub(super) code: Vec<(ModuleId, Range<u64>)>,
    pub chain: &'a [Link],
    pub element_bytes: u32,
    /// The mean number of iterations in a row: a lower bound, since a window may cut a visit short.
    pub trips: f64,
}

impl LoopEvidence<'_> {
    pub fn contains(&self, location: Location) -> bool {
        covers(&self.code, location)
    }
}

#[derive(Default)]
struct Pool<'a> {
    /// Each with the position of its burst, and what one execution in that stands for.
    sightings: Vec<(&'a ModelledLoop, usize, f64)>,
    code: Vec<(ModuleId, Range<u64>)>,
}

impl Pool<'_> {
    fn sum(&self, of: impl Fn(&ModelledLoop) -> f64) -> f64 {
        self.sightings.iter().map(|(found, _, scale)| of(found) * scale).sum()
    }
}

/// With no breakdown and no count of iterations yet. `times` is the user time at each instruction.
pub(super) fn hot_loops<'a>(
    traces: &Traces<'_, 'a>,
    bursts: &[ModelledBurst<'a>],
    machine: &'a Machine,
    times: &[(LocationId, f64)],
) -> Vec<LoopEvidence<'a>> {
    let locations = &traces.selection.profile.locations;
    let mut pools = FxHashMap::<LocationId, Pool>::default();
    for (index, burst) in bursts.iter().enumerate() {
        for found in burst.modelled.loops.iter().filter(|found| found.iterations > 0) {
            let Some(header) = found.blocks.first().filter(|header| traces.selection.has_location(**header))
            else {
                continue;
            };
            pools.entry(*header).or_default().sightings.push((found, index, burst.scale));
        }
    }
    let mut pools: Vec<_> = pools
        .into_iter()
        .map(|(header, pool)| (pool.sum(|found| found.cycles.into()), header, pool))
        .collect();
    pools.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    pools.truncate(2 * MAX_LOOPS);
    // For each block, the bursts in which it was part of a loop, and that loop's position in `pools`.
    let mut members = FxHashMap::<LocationId, Vec<_>>::default();
    for (position, (.., pool)) in pools.iter().enumerate() {
        for (found, burst, _) in &pool.sightings {
            found.blocks.iter().for_each(|block| members.entry(*block).or_default().push((*burst, position)));
        }
    }
    members.values_mut().for_each(|seen| seen.sort_unstable());
    for (index, burst) in bursts.iter().enumerate() {
        for block in &burst.modelled.blocks {
            let Some(seen) = members.get(&block.location) else { continue };
            let Location { module, address } = locations[block.location as usize];
            let from_here = &seen[seen.partition_point(|(burst, _)| *burst < index)..];
            for (_, position) in from_here.iter().take_while(|(burst, _)| *burst == index) {
                pools[*position].2.code.push((module, address..address.saturating_add(block.bytes.into())));
            }
        }
    }
    let mut loops = Vec::<LoopEvidence>::new();
    for (_, header, mut pool) in pools {
        pool.code = merged(pool.code);
        let inside = times.iter().filter(|(location, _)| covers(&pool.code, locations[*location as usize]));
        let is_hot = inside.map(|(_, ns)| ns).sum::<f64>() >= LEAST_SHARE * traces.user_ns;
        if is_hot
            && loops.len() < MAX_LOOPS
            && !loops.iter().any(|known| known.contains(locations[header as usize]))
        {
            loops.extend(describe(traces, machine, header, pool));
        }
    }
    loops
}

fn describe<'a>(
    traces: &Traces<'_, 'a>,
    machine: &'a Machine,
    header: LocationId,
    pool: Pool<'a>,
) -> Option<LoopEvidence<'a>> {
    let iterations = pool.sum(|found| found.iterations.into());
    let time_in =
        |shape: LoopShape| pool.sum(|found| if found.shape() == shape { found.cycles.into() } else { 0.0 });
    let shape = pool
        .sightings
        .iter()
        .map(|(found, ..)| found.shape())
        .max_by(|a, b| time_in(*a).total_cmp(&time_in(*b)))?;
    // The sighting with the middling chain speaks for all.
    let mut alike: Vec<_> =
        pool.sightings.iter().map(|(found, ..)| *found).filter(|found| found.shape() == shape).collect();
    let chain_cycles = |found: &ModelledLoop| found.chain.iter().map(|link| link.cycles).sum::<f32>();
    alike.sort_by(|a, b| chain_cycles(a).total_cmp(&chain_cycles(b)));
    let typical = alike[alike.len() / 2];
    let busy = |port: usize| {
        pool.sum(|found| {
            found.ports.get(port).map_or(0.0, |busy| f64::from(*busy)) * f64::from(found.iterations)
        })
    };
    let mut ports: Vec<_> = machine
        .ports
        .iter()
        .enumerate()
        .map(|(port, name)| (name.as_str(), busy(port) / iterations))
        .collect();
    ports.retain(|(_, busy)| *busy > 0.0);
    ports.sort_by(|a, b| b.1.total_cmp(&a.1));

    let (instructions, cycles) = (
        pool.sum(|found| found.instructions.into()) / iterations,
        pool.sum(|found| found.cycles.into()) / iterations,
    );
    let shown = HotLoop {
        site: traces.selection.site(header),
        breakdown: Breakdown::default(),
        iterations: None,
        instructions,
        cycles,
        ports,
        chain: typical
            .chain
            .iter()
            .map(|link| (traces.selection.site(link.location), link.opcode.as_str(), link.cycles.into()))
            .collect(),
        shape,
    };
    let trips = iterations / pool.sum(|found| found.visits.into());
    Some(LoopEvidence {
        shown,
        header,
        code: pool.code,
        chain: &typical.chain,
        element_bytes: typical.element_bytes,
        trips,
    })
}
