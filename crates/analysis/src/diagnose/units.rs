//! The calls and loops that studies saw, pooled over the bursts, and the time that is under each.

use std::collections::BTreeMap;

use whyslow_profile::{EMPTY_STACK, Location, LocationId, Unit};

use super::cost::Cost;
use super::evidence::Evidence;
use super::grouping::Scope;
use super::piece::Piece;
use crate::account::Row;
use crate::weights::heaviest;
use crate::{Selection, stacks};

/// So many of a rule's units are looked for in the stacks: one by one, and all at once.
const MOST_TRIED: usize = 12;
const MOST_TOGETHER: usize = 48;

/// One call site or loop.
pub struct Pool<'a> {
    pub location: LocationId,
    start: Location,
    pub bytes: u64,
    pub is_call: bool,
    /// One from each study that had it, in order of time.
    pub sightings: Vec<&'a Unit>,
}

pub struct Units<'a> {
    /// Those with the most instructions first.
    pub pools: Vec<Pool<'a>>,
    /// In all studies.
    pub instructions: f64,
}

impl Pool<'_> {
    pub fn sum(&self, count: impl Fn(&Unit) -> u64) -> f64 {
        self.sightings.iter().map(|unit| count(unit) as f64).sum()
    }

    /// For each visit.
    pub fn mean(&self, count: impl Fn(&Unit) -> u64) -> f64 {
        self.sum(count) / self.sum(|unit| unit.visits)
    }

    /// The memory that a visit touches.
    pub fn footprint_bytes(&self) -> f64 {
        64.0 * self.sum(|unit| unit.scans.lines) / self.sum(|unit| unit.scans.visits)
    }

    /// In a study.
    pub fn mean_visits(&self) -> f64 {
        self.sum(|unit| unit.visits) / self.sightings.len() as f64
    }

    /// The share of the studies that pass a test.
    pub fn agreement(&self, test: impl Fn(&Unit) -> bool) -> f64 {
        self.sightings.iter().filter(|unit| test(unit)).count() as f64 / self.sightings.len() as f64
    }

    pub fn holds(&self, location: Location) -> bool {
        location.module == self.start.module && location.address.wrapping_sub(self.start.address) < self.bytes
    }

    /// "call" or "pass".
    pub fn visit_word(&self) -> &'static str {
        if self.is_call { "call" } else { "pass" }
    }
}

impl<'a> Units<'a> {
    pub fn new(selection: &Selection<'a>) -> Self {
        let (mut pools, mut instructions) = (BTreeMap::new(), 0.0);
        for work in selection.bursts().filter_map(|burst| burst.work.as_ref()) {
            instructions += work.instructions as f64;
            for unit in
                work.units.iter().filter(|unit| unit.visits.min(unit.scans.visits).min(unit.instructions) > 0)
            {
                let Unit { location, bytes, is_call, .. } = *unit;
                let start = selection.profile.locations[location as usize];
                let new = || Pool { location, start, bytes: bytes.into(), is_call, sightings: Vec::new() };
                pools.entry((location, bytes, is_call)).or_insert_with(new).sightings.push(unit);
            }
        }
        let mut pools = Vec::from_iter(pools.into_values());
        pools.sort_by_cached_key(|pool| std::cmp::Reverse(pool.sum(|unit| unit.instructions) as u64));
        Self { pools, instructions }
    }
}

/// Where each stack passes through some units.
pub struct Cover<'e, 'a> {
    selection: &'e Selection<'a>,
    /// By stack: the outermost location in one of them, and how many locations there are from the innermost to that.
    passes: Vec<Option<(LocationId, u32)>>,
}

impl<'e, 'a> Cover<'e, 'a> {
    pub fn new(selection: &'e Selection<'a>, pools: &[&Pool]) -> Self {
        let locations = &selection.profile.locations;
        let is_inside =
            |id: LocationId| pools.iter().any(|pool| pool.holds(locations[id as usize])).then_some(id);
        let join = |_, here: Option<LocationId>, outer: Option<(LocationId, u32)>| {
            outer.map(|(location, depth)| (location, depth + 1)).or(here.map(|location| (location, 1)))
        };
        Self { selection, passes: stacks::fold_locations(selection.profile, is_inside, join) }
    }

    pub fn location(&self, row: &Row) -> Option<LocationId> {
        self.passes[row.stack as usize].filter(|_| row.wait().is_none()).map(|(location, _)| location)
    }

    pub fn has(&self, row: &Row) -> bool {
        self.location(row).is_some()
    }

    /// Places a piece in the unit's own code, rather than in what that calls.
    pub fn lift(&self, piece: &mut Piece<'_, 'a>) {
        if let Some((location, depth)) =
            self.passes[piece.row.stack as usize].filter(|_| piece.row.stack != EMPTY_STACK)
        {
            piece.leaf = Some((&self.selection.profile.frames[location as usize], depth as usize));
        }
    }
}

impl<'e, 'a> Evidence<'e, 'a> {
    /// The time under all the units that pass a test, by function. Each cost comes with its largest unit.
    pub fn unit_costs(&self, is_wanted: impl Fn(&Pool) -> bool) -> Vec<(&Pool<'a>, Cost<'e, 'a>)> {
        let pools =
            Vec::from_iter(self.units.pools.iter().filter(|pool| is_wanted(pool)).take(MOST_TOGETHER));
        if pools.is_empty() {
            return Vec::new();
        }
        let cover = Cover::new(self.selection, &pools);
        let with_pool = |cost: Cost<'e, 'a>| {
            let (site, _) = heaviest(
                cost.pieces().iter().filter_map(|piece| Some((cover.location(piece.row)?, piece.wall_ns))),
            )?;
            Some((
                *pools.iter().find(|pool| pool.holds(self.selection.profile.locations[site as usize]))?,
                cost,
            ))
        };
        let costs =
            self.placed_rows(Scope::Function, |row| f64::from(cover.has(row)), |piece| cover.lift(piece));
        costs.into_iter().filter_map(with_pool).collect()
    }

    /// The time under each such unit. Where some lie within others, the innermost that has nearly as much time as any
    /// stands for all.
    pub fn innermost_unit_costs(&self, is_wanted: impl Fn(&Pool) -> bool) -> Vec<(&Pool<'a>, Cost<'e, 'a>)> {
        const NEARLY: f64 = 0.8;
        let wanted = self.units.pools.iter().filter(|pool| is_wanted(pool)).take(MOST_TRIED);
        let mut left = Vec::from_iter(wanted.map(|pool| (pool, Cover::new(self.selection, &[pool]))));
        let (mut is_taken, mut costs) = (vec![false; self.all_rows().count()], Vec::new());
        while !left.is_empty() {
            let times = Vec::from_iter(
                left.iter().map(|(_, cover)| self.thread_ns(|row| cover.has(row) && !is_taken[row.id])),
            );
            let most_ns = times.iter().copied().fold(0.0, f64::max);
            // A library's loop has most of its routine's time, and the user's call has all.
            let size = |index: &usize| {
                let pool = left[*index].0;
                (
                    self.selection.is_system(self.selection.function_at(pool.location)),
                    pool.mean(|unit| unit.instructions) as u64,
                )
            };
            let near = (0..left.len()).filter(|index| times[*index] >= NEARLY * most_ns);
            let Some(best) = near.min_by_key(size).filter(|_| most_ns > 0.0) else {
                break;
            };
            let (pool, cover) = left.remove(best);
            let part = |row: &Row| f64::from(cover.has(row) && !is_taken[row.id]);
            let found = self.placed_rows(Scope::Function, part, |piece| cover.lift(piece));
            costs.extend(found.into_iter().map(|cost| (pool, cost)));
            self.all_rows().filter(|row| cover.has(row)).for_each(|row| is_taken[row.id] = true);
        }
        costs
    }

    /// In the whole run, if its instructions were counted.
    pub fn visits_in_run(&self, pool: &Pool) -> Option<f64> {
        self.count_in_run(pool.sum(|unit| unit.visits))
    }

    /// The same for anything that the studies counted.
    pub fn count_in_run(&self, count: f64) -> Option<f64> {
        let visits = count / self.units.instructions * self.modelling?.all_instructions()?;
        Some(visits).filter(|visits| visits.is_normal())
    }
}
