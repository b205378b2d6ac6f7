//! The hot code was compiled without optimization.

use rustc_hash::FxHashMap;
use whyslow_symbols::traits::Trait;

use crate::Place;
use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};

/// Optimized code uses the frame this much only when it has run out of registers.
const LEAST_FRAME_SHARE: f64 = 0.27;
/// Optimizing also takes away most of the address arithmetic, calls and moves around the frame's variables.
const GOES_WITH_EACH: f64 = 1.6;

fn is_written_in(place: Option<&Place>, extension: &str) -> bool {
    place.and_then(|place| place.position.as_ref()).is_some_and(|position| position.file.ends_with(extension))
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let mut shares = FxHashMap::default();
    for function in evidence
        .stacks
        .iter()
        .filter_map(|stack| stack.function)
        .filter(|function| !evidence.selection.is_system(*function))
    {
        let code = evidence.code.of(function);
        shares.entry(function).or_insert_with(|| {
            code.filter(|code| !code.keeps_variables_in_registers())
                .map_or(0.0, |code| code.share(Trait::FrameAccess))
        });
    }
    let share_of =
        |function: Option<_>| function.and_then(|function| shares.get(&function)).copied().unwrap_or(0.0);
    // Go always optimizes, yet keeps no variable in a register across a call.
    let stacks = evidence.stacks.iter().filter(|stack| {
        stack.entry.is_none()
            && share_of(stack.function) >= LEAST_FRAME_SHARE
            && !is_written_in(stack.place.as_ref(), ".go")
    });
    let Some((mut draft, _)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let frame_share = stacks.clone().map(|stack| stack.ns * share_of(stack.function)).sum::<f64>() / ns;
    (draft.cost.saved_ns, draft.gain) =
        (draft.cost.ns * (GOES_WITH_EACH * frame_share).min(0.8), Gain::About);
    let facts = [format!(
        "{} of the hot code's instructions load or store a local variable, while registers go unused.",
        words::percent(frame_share)
    )];
    let advice = match is_written_in(draft.place.as_ref(), ".rs") {
        true => {
            "Build with `cargo build --release` (or rustc -O), with debug = true to keep the lines, and profile that."
        }
        false => "Build with -O2 (CMake: RelWithDebInfo), keeping -g, and profile that.",
    };
    vec![draft.claiming(stacks).saying("was compiled without optimization", facts, advice)]
}
