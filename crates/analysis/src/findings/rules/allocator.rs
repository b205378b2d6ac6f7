//! Time goes to malloc and free.

use crate::findings::evidence::Evidence;
use crate::findings::{Draft, words};
use crate::libraries::Role;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let stacks = evidence.stacks.iter().filter(|stack| {
        matches!(stack.role, Some(Role::Allocates | Role::Frees))
            && stack.entry.is_none_or(|entry| entry == "futex")
    });
    let Some((mut draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    // Freeing often costs more, and happens at a closing brace. The line to change is the one that allocates.
    let function = draft.place.as_ref().map(|place| place.function);
    let allocating = stacks.clone().filter(|stack| {
        stack.role == Some(Role::Allocates) && stack.place.as_ref().map(|place| place.function) == function
    });
    draft.place = evidence.draft_for(allocating).map_or(draft.place, |(own, _)| own.place);
    let ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let facts = [format!("The allocator took {} of CPU time.", words::seconds(ns))];
    let advice = match share > 0.4 {
        true => {
            "Allocate outside the loop and reuse the object, reserve capacity up front, or take small objects from an arena or the stack."
        }
        false => {
            "The calls come from many places, so try a faster allocator (mimalloc, jemalloc) first; `whyslow report --callers malloc` lists them."
        }
    };
    vec![draft.claiming(stacks).saying("allocates and frees memory too often", facts, advice).pooled(share)]
}
