//! Partial writes and false dependencies.

use super::dependency_chain::sets_pace;
use crate::account::{Column, Table};
use crate::diagnose::prelude::*;

/// Whether the column is a link of a chain from one iteration to the next that only a false dependency closes.
fn is_on_false_chain(evidence: &Evidence, table: &Table, column: &Column) -> bool {
    let found = table.hot_loop().and_then(|index| evidence.loops().nth(index));
    found.filter(|_| column.is_any_of(&[Limit::Chain])).is_some_and(|found| {
        let is_link =
            |column: &Column| found.model.chain.iter().any(|link| Some(link.location) == column.instruction);
        is_link(column)
            && table.columns.iter().any(|other| is_false(other) && is_link(other))
            && !sets_pace(evidence, found)
    })
}

fn is_false(column: &Column) -> bool {
    column.is_any_of(&[Limit::FalseDependency]) && column.instruction.is_some()
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |mut cost: Cost<'e, 'a>| {
        cost.point_at(evidence.selection, |piece| piece.column.is_some_and(|(_, column)| is_false(column)));
        let culprits = cost.columns().filter(|(column, _)| is_false(column));
        let worst =
            crate::weights::heaviest(culprits.filter_map(|(column, ns)| Some((column.instruction?, ns))));
        let opcode = worst.and_then(|(location, _)| evidence.opcode(location)).unwrap_or("An instruction");
        let facts = [format!(
            "{opcode} keeps part of its target register, so it waits for an earlier result that it does not need."
        )];
        let advice = "Use full-width variables, clear the register first, build all the code for the same -march, and call _mm256_zeroupper between AVX and SSE code.";
        cost.explain(Gain::Stall, "is held up by a false dependency between instructions", facts, advice)
    };
    let is_wanted =
        |table: &Table, column: &Column| is_false(column) || is_on_false_chain(evidence, table, column);
    evidence.columns(Scope::Function, is_wanted).into_iter().map(draft).collect()
}
