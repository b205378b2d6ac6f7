//! The time under the calls and loops that a rule picks, and their counts in the whole run.

use super::cost::Cost;
use super::evidence::Evidence;
use super::grouping::Scope;
use super::units::{Cover, Pool};
use crate::account::Row;
use crate::weights::heaviest;

/// So many of a rule's units are looked for in the stacks: one by one, and all at once.
const MOST_TRIED: usize = 12;
const MOST_TOGETHER: usize = 48;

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
