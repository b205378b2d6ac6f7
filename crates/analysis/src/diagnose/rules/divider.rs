//! Divides and square roots.

use crate::diagnose::prelude::*;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |cost: Cost<'e, 'a>| {
        let worst = evidence.worst(&cost);
        let opcode = worst.and_then(|divide| evidence.opcode(divide.location)).unwrap_or("a divide");
        let fact = worst.map(|divide| {
            format!(
                "The core waits for its one divider, most of all at {opcode}, which ran about {} times.",
                words::amount(divide.executions)
            )
        });
        let advice = match opcode {
            "div" | "idiv" => {
                "Make the divisor a constant or a power of two, subtract instead of taking a remainder, or precompute a multiplier for it (libdivide)."
            }
            _ if opcode.contains("sqrt") => {
                "Compare squares rather than take roots, use floats or vectors, or refine an approximate reciprocal root."
            }
            _ => "Multiply by a reciprocal that is computed once, or put the terms over one divisor.",
        };
        cost.explain(Gain::Stall, "waits for divisions or square roots", [fact], advice)
    };
    evidence.stalls(&[Limit::Divider]).into_iter().map(draft).collect()
}
