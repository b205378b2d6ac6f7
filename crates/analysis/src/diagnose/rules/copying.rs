//! Time goes to memcpy and its kin.

use whyslow_isa::Instruction;

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::Role;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let clears = |row: &Row| {
            let name = row.function.map_or("", |function| &evidence.selection.function(function).name);
            name.contains("memset") || name.contains("memclr")
        };
        let ns = cost.thread_ns(|_| true);
        let facts = [format!("Moving bytes took {} of CPU time.", words::seconds(ns))];
        let (what, advice) = if cost.thread_ns(clears) > ns / 2.0 {
            (
                "spends its time clearing memory",
                "Clear only the part that was used, or do not clear what is about to be overwritten.",
            )
        } else {
            (
                "spends its time copying memory",
                "Do not copy: pass a reference, slice or view, move or swap the buffer, or keep an offset rather than shifting the contents.",
            )
        };
        cost.explain(Gain::Work, what, facts, advice)
    };
    let copies = |row: &Row| match evidence.role(row) {
        Some(role) => role == Role::Copies && row.is_user(),
        None => evidence.is_near(row, Instruction::is_block_move),
    };
    evidence.rows(copies).into_iter().map(draft).collect()
}
