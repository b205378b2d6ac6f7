//! A profile without the functions that only pass control on, for viewers that cannot hide them.

use whyslow_profile::{EMPTY_STACK, Profile};

use crate::{Filter, Selection};

/// A stack's innermost location stays, so that its time is still of that instruction.
pub fn without_plumbing(profile: &Profile) -> Profile {
    let (filter, mut folded) = (Filter::default(), profile.clone());
    let selection = Selection::new(profile, &filter);
    let is_hidden = Vec::from_iter(
        profile.frames.iter().map(|frames| frames.iter().all(|frame| selection.is_plumbing(frame))),
    );
    for (frames, is_hidden) in folded.frames.iter_mut().zip(&is_hidden) {
        frames.retain(|frame| *is_hidden || !selection.is_plumbing(frame));
    }
    // A caller comes before its callees, so it already leads past any hidden callers of its own.
    for index in 0..folded.stacks.len() {
        let caller = folded.stacks[index].caller;
        if caller != EMPTY_STACK && is_hidden[folded.stacks[caller as usize - 1].location as usize] {
            folded.stacks[index].caller = folded.stacks[caller as usize - 1].caller;
        }
    }
    folded
}

#[test]
fn only_the_innermost_plumbing_stays() {
    let folded = without_plumbing(&crate::test_profile::profile(&[(
        "_start main rayon_core::join rayon_core::run work core::iter::next",
        1,
    )]));
    let names = folded
        .stack(folded.samples[0].stack)
        .map(|location| &*folded.functions[folded.frames[location as usize][0].function as usize].name);
    assert_eq!(Vec::from_iter(names), ["core::iter::next", "work", "main"]);
}
