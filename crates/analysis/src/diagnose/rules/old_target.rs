//! Built for baseline x86-64, so that what a newer processor does in one instruction is done the long way.

use whyslow_isa::Instruction;
use whyslow_profile::Location;

use crate::builds::Build;
use crate::diagnose::evidence::Loop;
use crate::diagnose::known_calls::{Called, Kind};
use crate::diagnose::prelude::*;
use crate::traces::modelling::{MISPREDICTS, MISSES};

const WHAT: &str = "was built for the x86-64 processors of 2003";
/// Of a loop's instructions, and of its time.
const LEAST_VECTOR_SHARE: f64 = 0.25;
const MOST_STALLS: f64 = 0.4;
/// The instructions that counting the bits of a word takes with masks and shifts, and that rounding does.
const COUNTING_INSTRUCTIONS: f64 = 14.0;
const ROUNDING_INSTRUCTIONS: f64 = 10.0;
/// The files of vector code that its author chose the width of.
const INTRINSICS: [&str; 5] = ["intrin.h", "/core_arch/", ".S", ".s", ".asm"];

fn advice(build: &Build) -> String {
    format!(
        "Build {}. The program then needs a processor with AVX2, as most since 2015 have.",
        build.newer_target()
    )
}

fn can_change(build: &Build) -> bool {
    !build.has_avx && !matches!(build.language, Language::Managed(_))
}

/// The long way that a loop takes, and the part of its time that a newer target would save.
fn long_way(evidence: &Evidence, found: Loop) -> Option<(String, f64)> {
    let (selection, shown) = (evidence.selection, &found.model.shown);
    let (function, header) =
        (selection.function_at(found.model.header), selection.profile.locations[found.model.header as usize]);
    let all = evidence.code.of(function).filter(|_| !selection.is_system(function))?.instructions();
    let body = Vec::from_iter(
        all.iter().filter(|one| found.model.contains(Location { address: one.address, ..header })),
    );
    let count = |names: &[&str]| body.iter().filter(|one| names.contains(&one.mnemonic())).count() as f64;
    let has_mask = |mask: u32| all.iter().filter_map(Instruction::constant).any(|value| value as u32 == mask);
    let counts_bits = if has_mask(0x5555_5555) && has_mask(0x3333_3333) {
        (count(&["and"]) / 4.0).min(count(&["shr"]) / 3.0).floor()
    } else {
        0.0
    };
    let rounds = count(&["cvttsd2si", "cvttss2si"])
        .min(count(&["cvtsi2sd", "cvtsi2ss"]))
        .min(count(&["orpd", "orps"]));
    let saving =
        |instructions: f64| Some((instructions / body.len() as f64).min(0.85)).filter(|share| *share >= 0.2);
    let counting = saving(counts_bits * COUNTING_INSTRUCTIONS)
        .map(|share| ("It counts bits with masks and shifts, where one instruction would do.".into(), share));
    let rounding = saving(rounds * ROUNDING_INSTRUCTIONS)
        .map(|share| ("It rounds by way of integers, where one instruction would do.".into(), share));
    let is_chosen_width = || {
        let rows = evidence.all_rows().filter(|row| evidence.is_in_loop(row, found));
        let mut files = rows
            .filter_map(|row| selection.position(selection.profile.frames[row.location? as usize].first()?));
        shown.site.place.position.is_none()
            || files.any(|position| {
                INTRINSICS.iter().any(|part| {
                    position.file.ends_with(part) || part.ends_with('/') && position.file.contains(part)
                })
            })
    };
    let is_narrow = shown.vector_bits == 128
        && shown.arithmetic.vector_share >= LEAST_VECTOR_SHARE
        && shown.trips >= 8.0
        && !is_chosen_width();
    let narrow = is_narrow.then(|| {
        ("Its vectors are 16 bytes wide, and this processor works on 32 or more as quickly.".into(), 0.5)
    });
    let scalar = (shown.vectorizing.verdict == "target").then(|| (shown.vectorizing.reason.clone(), 0.6));
    counting.or(rounding).or(narrow).or(scalar)
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    if evidence.machine().is_some_and(|machine| machine.vector_bytes < 32)
        || evidence.summary.run.arch() != whyslow_profile::Arch::X86_64
    {
        return Vec::new();
    }
    let of_call = |(called, cost): (Called, Cost<'e, 'a>)| {
        let (build, entry) = (evidence.build(&cost), called.entry());
        let facts = [
            format!("It spent {} in a routine for {}.", words::seconds(cost.thread_ns(|_| true)), entry.what),
            entry.advice.into(),
        ];
        // The calls also keep the loop around them from being vectorized, so their own time is no bound.
        can_change(&build).then(|| cost.explain(Gain::About, WHAT, facts, advice(&build)))
    };
    let of_loop = |found: Loop<'e, 'a>| {
        let stalls = evidence
            .saving_in_loop(found, |column| column.is_any_of(&MISSES) || column.is_any_of(&MISPREDICTS));
        let (fact, saving) = long_way(evidence, found).filter(|_| stalls < MOST_STALLS)?;
        let in_loop =
            |row: &_| f64::from(evidence.is_in_loop(row, found) && evidence.known_call(row).is_none());
        let mut cost = evidence.parts_of_rows(Scope::Program, in_loop).pop()?;
        let build = evidence.build(&cost);
        cost.saved_ns *= saving * (1.0 - stalls);
        (can_change(&build) && build.language != Language::Go)
            .then(|| cost.explain(Gain::About, WHAT, [fact], advice(&build)))
    };
    let calls = evidence.known_call_costs(|called| called.entry().kind == Kind::Emulation);
    calls.into_iter().filter_map(of_call).chain(evidence.loops().filter_map(of_loop)).collect()
}
