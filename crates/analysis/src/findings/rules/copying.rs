//! Time goes to memcpy and its kin.

use whyslow_isa::Instruction;

use crate::findings::evidence::{Evidence, heaviest};
use crate::findings::{Draft, words};
use crate::libraries::Role;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let in_library =
        evidence.stacks.iter().filter(|stack| stack.role == Some(Role::Copies) && stack.entry.is_none());
    let inlined = evidence
        .stacks
        .iter()
        .filter(|stack| stack.role.is_none() && evidence.is_near(stack, Instruction::is_block_move));
    let stacks = in_library.clone().chain(inlined);
    let Some((draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let name = |function| evidence.selection.function(function).name.as_str();
    let clears = heaviest(stacks.filter_map(|stack| Some((name(stack.function?), stack.ns))))
        .is_some_and(|(name, _)| name.contains("memset") || name.contains("memclr"));
    let facts = [format!("Moving bytes took {} of CPU time.", words::seconds(ns))];
    let (what, advice) = match clears {
        true => (
            "spends its time clearing memory",
            "Clear only the part that was used, or do not clear what is about to be overwritten.",
        ),
        false => (
            "spends its time copying memory",
            "Do not copy: pass a reference, slice or view, move or swap the buffer, or keep an offset rather than shifting the contents.",
        ),
    };
    vec![draft.claiming(in_library).saying(what, facts, advice).pooled(share)]
}
