//! The calls and loops that studies saw, pooled over the bursts, and the time that is under each.

use std::collections::BTreeMap;

use whyslow_profile::{EMPTY_STACK, Location, LocationId, Unit};

use super::piece::Piece;
use crate::account::Row;
use crate::{Selection, stacks};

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
