//! The hot code was compiled without optimization.

use rustc_hash::FxHashMap;
use whyslow_isa::Instruction;
use whyslow_profile::FunctionId;

use crate::Place;
use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::weights::sums;

/// Optimized code uses the frame this much only when it has run out of registers.
const LEAST_FRAME_SHARE: f64 = 0.25;
/// Optimized code also uses the frame to pass arguments and to keep values across calls. It has no need to read back
/// what it has just had in a register, as this much of unoptimized code's accesses do.
const LEAST_RELOAD_SHARE: f64 = 0.1;
/// Optimizing also takes away most of the address arithmetic, calls and moves around the frame's variables.
const GOES_WITH_EACH: f64 = 2.3;

fn is_written_in(place: Option<&Place>, extension: &str) -> bool {
    place.and_then(|place| place.position.as_ref()).is_some_and(|position| position.file.ends_with(extension))
}

/// For each function that might be unoptimized, the share of its instructions that use the frame. That is the lower of
/// the share in all its code and the share where its time goes: set-up code alone may fill a local array.
fn frame_shares(evidence: &Evidence) -> FxHashMap<FunctionId, f64> {
    let mut sums = FxHashMap::<_, (f64, f64)>::default();
    for row in evidence.all_rows().filter(|row| row.is_user()) {
        let Some((function, location)) = row.function.zip(row.location) else { continue };
        let Some(code) = evidence.code.of(function) else { continue };
        let location = evidence.selection.profile.locations[location as usize];
        let (in_frame_ns, ns) = sums.entry(function).or_default();
        *in_frame_ns += row.time.thread_ns * code.share_around(location, Instruction::is_frame_access);
        *ns += row.time.thread_ns;
    }
    let share = |(function, (in_frame_ns, ns)): (FunctionId, (f64, f64))| {
        let code = evidence.code.of(function)?;
        let share = code.share(Instruction::is_frame_access).min(in_frame_ns / ns.max(1.0));
        (share >= LEAST_FRAME_SHARE && !code.keeps_variables_in_registers()).then_some((function, share))
    };
    sums.into_iter()
        .filter(|(function, _)| !evidence.selection.is_system(*function))
        .filter_map(share)
        .collect()
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let shares = frame_shares(evidence);
    let share_of =
        |row: &Row| row.function.and_then(|function| shares.get(&function)).copied().unwrap_or(0.0);
    let is_unoptimized = |row: &Row| {
        // Go always optimizes, yet keeps no variable in a register across a call.
        row.is_user()
            && share_of(row) > 0.0
            && !is_written_in(evidence.selection.own_place(row.stack).as_ref(), ".go")
    };
    let draft = |mut cost: Cost<'e, 'a>| {
        let functions =
            sums(cost.pieces().iter().filter_map(|piece| Some((piece.row.function?, piece.wall_ns))));
        let reloading = functions
            .iter()
            .filter_map(|(function, ns)| Some(ns * evidence.code.of(*function)?.reload_share()));
        (reloading.sum::<f64>() >= LEAST_RELOAD_SHARE * cost.wall_ns()).then_some(())?;
        let frame_share = cost.pieces().iter().map(|piece| piece.wall_ns * share_of(piece.row)).sum::<f64>()
            / cost.wall_ns();
        cost.saved_ns *= (GOES_WITH_EACH * frame_share).min(0.85);
        let facts = [format!(
            "{} of the hot code's instructions load or store a local variable, while registers go unused.",
            words::percent(frame_share)
        )];
        let advice = if evidence.build(&cost).language == Language::Rust {
            "Build with `cargo build --release` (or rustc -O), with debug = true to keep the lines, and profile that."
        } else {
            "Build with -O2 (CMake: RelWithDebInfo), keeping -g, and profile that."
        };
        Some(cost.explain(Gain::Work, "was compiled without optimization", facts, advice))
    };
    evidence
        .parts_of_rows(Scope::Program, |row| f64::from(is_unoptimized(row)))
        .into_iter()
        .filter_map(draft)
        .collect()
}
