//! The hot innermost loops, over the whole run.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Link, Location, LocationId, LoopShape, Machine, ModelledLoop, ModuleId, Obstacle};

use super::bursts::ModelledBurst;
use super::roofline::{Arithmetic, RoofPoint};
use super::vectorizing::{Facts, Vectorizing};
use crate::builds::Build;
use crate::traces::{Traces, covers, extent, merged};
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
    /// The mean number of iterations in a row. It is a lower bound where no trace saw a whole run of them.
    pub trips: f64,
    /// Of the vectors that it computes on; 0 if it is scalar.
    pub vector_bits: u32,
    pub vectorizing: Vectorizing,
    pub roof: Option<RoofPoint>,
    pub(crate) shape: LoopShape,
    pub(crate) arithmetic: Arithmetic,
}

pub(crate) struct LoopEvidence<'a> {
    pub shown: HotLoop<'a>,
    pub header: LocationId,
    /// Sorted and disjoint.
    pub(super) code: Vec<(ModuleId, Range<u64>)>,
    pub chain: &'a [Link],
    pub element_bytes: u32,
    pub obstacle: Obstacle,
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
    let sightings = || pool.sightings.iter().map(|(found, ..)| *found);
    // Iterations that depend on each other for some inputs are not independent, however rare those are.
    let mut alike =
        Vec::from_iter(sightings().filter(|found| found.obstacle() == Obstacle::StoredRecurrence));
    let shape = if alike.is_empty() { shape } else { LoopShape::Other };
    if alike.is_empty() {
        alike.extend(sightings().filter(|found| found.shape() == shape));
    }
    // The sighting with the middling chain speaks for all.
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
    let selection = traces.selection;
    let is_inside = |location| covers(&pool.code, location);
    let trips =
        trips(traces, is_inside).unwrap_or(0.0).max(iterations / pool.sum(|found| found.visits.into()));
    let (site, function) = (selection.site(header), selection.function_at(header));
    let arithmetic = Arithmetic::of(traces, instructions, is_inside);
    let usual_code = usual_code(traces, is_inside);
    let calls_sqrt = || {
        let code = selection.shared.code.of(function);
        code.is_some_and(|code| code.callees().any(|(_, name)| matches!(name, "sqrt" | "sqrtf")))
    };
    let facts = Facts {
        modelled: typical,
        build: Build::of(selection, Some(function), Some(&site.place)),
        trips,
        vector_bits: arithmetic.vector_bits,
        exits_early: Facts::exits_early(selection, typical, |location| covers(&usual_code, location)),
        may_set_errno: arithmetic.takes_roots && calls_sqrt(),
    };
    let shown = HotLoop {
        site,
        trips,
        vector_bits: arithmetic.vector_bits,
        vectorizing: facts.verdict(),
        roof: None,
        arithmetic,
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
    Some(LoopEvidence {
        shown,
        header,
        code: pool.code,
        chain: &typical.chain,
        element_bytes: typical.element_bytes,
        obstacle: typical.obstacle(),
    })
}

/// Without the blocks that run only between two visits, which the model can take for a part of an iteration.
fn usual_code(traces: &Traces, is_inside: impl Fn(Location) -> bool) -> Vec<(ModuleId, Range<u64>)> {
    let profile = traces.selection.profile;
    let counts = traces.each_burst().flat_map(|(_, burst)| &burst.blocks);
    let blocks = counts.map(|count| (&profile.blocks[count.block as usize], count.executions));
    let inside =
        Vec::from_iter(blocks.filter(|(block, _)| is_inside(profile.locations[block.location as usize])));
    let most = inside.iter().map(|(_, executions)| *executions).max().unwrap_or(0);
    merged(
        inside
            .iter()
            .filter(|(_, executions)| *executions >= most / 16)
            .map(|(block, _)| extent(profile, block))
            .collect(),
    )
}

/// From whole traces, by the loop's busiest jump back. The model's windows cut a long visit short.
fn trips(traces: &Traces, is_inside: impl Fn(Location) -> bool) -> Option<f64> {
    let locations = &traces.selection.profile.locations;
    let latches = traces.each_burst().filter_map(|(_, burst)| {
        let inside = burst.branches.iter().filter(|branch| is_inside(locations[branch.location as usize]));
        let busiest = inside.max_by_key(|branch| (branch.trips.is_some(), branch.taken))?;
        // A loop that ends in a plain jump is left by another branch.
        busiest.trips.filter(|_| busiest.not_taken > 0 || busiest.taken * 50 >= burst.instructions)
    });
    let (mut visits, mut iterations, mut longest) = (0.0, 0.0, 0);
    for trips in latches {
        (visits, iterations) = (visits + trips.visits as f64, iterations + trips.iterations as f64);
        longest = longest.max(trips.longest_partial);
    }
    if visits > 0.0 { Some(iterations / visits) } else { (longest > 0).then_some(longest as f64) }
}
