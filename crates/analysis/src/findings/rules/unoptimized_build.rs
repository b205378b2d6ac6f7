//! The hot code was compiled without optimization.

use rustc_hash::FxHashMap;
use whyslow_isa::Instruction;
use whyslow_profile::FunctionId;

use crate::Place;
use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};

/// Optimized code uses the frame this much only when it has run out of registers.
const LEAST_FRAME_SHARE: f64 = 0.25;
/// Optimizing also takes away most of the address arithmetic, calls and moves around the frame's variables.
const GOES_WITH_EACH: f64 = 2.3;

fn is_written_in(place: Option<&Place>, extension: &str) -> bool {
    place.and_then(|place| place.position.as_ref()).is_some_and(|position| position.file.ends_with(extension))
}

/// For each function that might be unoptimized, the share of its instructions that use the frame. That is the lower of
/// the share in all its code and the share where its time goes: set-up code alone may fill a local array.
fn frame_shares(evidence: &Evidence) -> FxHashMap<FunctionId, f64> {
    let mut sums = FxHashMap::<_, (f64, f64)>::default();
    for stack in evidence.stacks.iter().filter(|stack| stack.entry.is_none()) {
        let Some((function, location)) = stack.function.zip(stack.location) else { continue };
        let Some(code) = evidence.code.of(function) else { continue };
        let location = evidence.selection.profile.locations[location as usize];
        let (in_frame_ns, ns) = sums.entry(function).or_default();
        *in_frame_ns += stack.ns * code.share_around(location, Instruction::is_frame_access);
        *ns += stack.ns;
    }
    let share = |(function, (in_frame_ns, ns)): (FunctionId, (f64, f64))| {
        let code = evidence.code.of(function).filter(|code| !code.keeps_variables_in_registers())?;
        Some((function, code.share(Instruction::is_frame_access).min(in_frame_ns / ns.max(1.0))))
    };
    sums.into_iter()
        .filter(|(function, _)| !evidence.selection.is_system(*function))
        .filter_map(share)
        .collect()
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let shares = frame_shares(evidence);
    let share_of =
        |function: Option<_>| function.and_then(|function| shares.get(&function)).copied().unwrap_or(0.0);
    // Go always optimizes, yet keeps no variable in a register across a call.
    let stacks = evidence.stacks.iter().filter(|stack| {
        stack.entry.is_none()
            && share_of(stack.function) >= LEAST_FRAME_SHARE
            && !is_written_in(stack.place.as_ref(), ".go")
    });
    let Some((mut draft, share)) = evidence.draft_for(stacks.clone()) else { return Vec::new() };
    let ns: f64 = stacks.clone().map(|stack| stack.ns).sum();
    let frame_share = stacks.clone().map(|stack| stack.ns * share_of(stack.function)).sum::<f64>() / ns;
    (draft.cost.saved_ns, draft.gain) =
        (draft.cost.ns * (GOES_WITH_EACH * frame_share).min(0.85), Gain::About);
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
    vec![draft.claiming(stacks).saying("was compiled without optimization", facts, advice).pooled(share)]
}
