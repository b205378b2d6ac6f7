//! One execution port is full while others idle.

use whyslow_profile::{AccessKind, Obstacle};

use crate::account::Column;
use crate::diagnose::evidence::Loop;
use crate::diagnose::prelude::*;

/// A port counts as full if it is busy for this much of an iteration.
const FULL: f64 = 0.8;
/// Of the loop's time.
const LEAST_SAVING: f64 = 0.35;

/// A loop that stores as fast as the core can is running at the core's peak.
fn waits_for_port(evidence: &Evidence, column: &Column) -> bool {
    let access = column.instruction.and_then(|location| evidence.access(location));
    column.limit == Some(Limit::Ports) && access.is_none_or(|access| access.kind() != AccessKind::Store)
}

/// So is one that fills a whole group of units, such as both multipliers.
fn sets_pace(evidence: &Evidence, found: Loop) -> bool {
    let shown = &found.model.shown;
    shown.ports.iter().filter(|(_, busy)| *busy >= FULL * shown.cycles).count() == 1
        && evidence.saving_in_loop(found, |column| waits_for_port(evidence, column)) >= LEAST_SAVING
}

/// Nothing can be taken out of a loop whose products are all new, and a recurrence rules vectors out.
fn has_no_remedy(evidence: &Evidence, found: Loop) -> bool {
    let header = evidence.selection.profile.locations[found.model.header as usize];
    let pool = evidence
        .units
        .pools
        .iter()
        .filter(|pool| !pool.is_call && pool.holds(header))
        .min_by_key(|pool| pool.bytes);
    found.model.obstacle == Obstacle::Recurrence
        && pool.is_some_and(|pool| {
            pool.sum(|unit| unit.scans.products) > 2.0 * pool.sum(|unit| unit.scans.old_products)
        })
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(found, cost): (Loop<'e, 'a>, Cost<'e, 'a>)| {
        let shown = &found.model.shown;
        let opcode = evidence
            .worst_location(&cost)
            .and_then(|location| evidence.opcode(location))
            .unwrap_or("one kind of instruction");
        let next = shown.ports.get(1).map_or(0.0, |(_, busy)| busy / shown.cycles);
        let facts = [format!(
            "Port {} is busy {} of the time, mostly with {opcode}; the next busiest has {}.",
            shown.ports[0].0,
            words::percent(shown.ports[0].1 / shown.cycles),
            words::percent(next)
        )];
        let advice = format!(
            "Use {opcode} less: compute it once outside the loop, get the same result with other operations, or do it on vectors."
        );
        cost.explain(Gain::Stall, "has a loop that needs one execution unit all the time", facts, advice)
    };
    let costs = |found: Loop<'e, 'a>| {
        let in_loop = evidence.columns(Scope::Program, |table, column| {
            table.hot_loop() == Some(found.index) && waits_for_port(evidence, column)
        });
        in_loop.into_iter().map(move |cost| (found, cost))
    };
    evidence
        .loops()
        .filter(|found| sets_pace(evidence, *found) && !has_no_remedy(evidence, *found))
        .flat_map(costs)
        .map(draft)
        .collect()
}
