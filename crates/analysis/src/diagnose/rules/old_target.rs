//! Built for baseline x86-64, so that what a newer processor does in one instruction is done the long way.

use whyslow_isa::Instruction;
use whyslow_profile::{Location, LocationId};

use crate::account::Row;
use crate::builds::{Build, Compiler};
use crate::diagnose::evidence::Loop;
use crate::diagnose::known_calls::Kind;
use crate::diagnose::prelude::*;
use crate::traces::modelling::{MISPREDICTS, MISSES};

const WHAT: &str = "was built for the x86-64 processors of 2003";
/// Of a loop's instructions, and of its time.
const LEAST_VECTOR_SHARE: f64 = 0.25;
const MOST_STALLS: f64 = 0.4;
/// In instructions, with those of its calls.
const SMALL_LOOP: f64 = 120.0;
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
    let emulation = |row: &Row| {
        evidence
            .known_call(row)
            .filter(|called| matches!(called.entry().kind, Kind::Emulation | Kind::LlvmEmulation))
    };
    let start = |location: LocationId| evidence.selection.profile.locations[location as usize];
    // Such a call also makes a small loop save its registers, and keeps it from being vectorized.
    let calling_loops = Vec::from_iter(evidence.loops().filter(|found| {
        let calls_from_here = |row: &Row| {
            emulation(row)
                .and_then(|called| called.caller)
                .is_some_and(|caller| found.model.contains(start(caller)))
        };
        let in_calls_ns = evidence.thread_ns(calls_from_here);
        let least_share = if found.model.shown.instructions <= SMALL_LOOP { 1.0 / 16.0 } else { 0.5 };
        in_calls_ns
            > least_share
                * evidence.thread_ns(|row| evidence.is_in_loop(row, *found) && emulation(row).is_none())
    }));
    let is_affected = |row: &Row| {
        emulation(row).is_some() || calling_loops.iter().any(|found| evidence.is_in_loop(row, *found))
    };
    let of_calls = |mut cost: Cost<'e, 'a>| {
        cost.point_at(evidence.selection, |piece| emulation(piece.row).is_some());
        let entry = cost.pieces().iter().find_map(|piece| emulation(piece.row))?.entry();
        let (build, in_calls) = (
            evidence.build(&cost),
            cost.thread_ns(|row| emulation(row).is_some()) / cost.thread_ns(|_| true),
        );
        cost.saved_ns *= 0.6 + 0.25 * in_calls;
        let facts = [format!("It uses a routine for {}.", entry.what), entry.advice.into()];
        let is_inlined = entry.kind == Kind::Emulation || build.compiler != Compiler::Gcc;
        (is_inlined && can_change(&build)).then(|| cost.explain(Gain::Work, WHAT, facts, advice(&build)))
    };
    let of_loop = |found: Loop<'e, 'a>| {
        let stalls = evidence
            .saving_in_loop(found, |column| column.is_any_of(&MISSES) || column.is_any_of(&MISPREDICTS));
        let (fact, saving) = long_way(evidence, found).filter(|_| stalls < MOST_STALLS)?;
        let in_loop = |row: &Row| f64::from(evidence.is_in_loop(row, found) && !is_affected(row));
        let mut cost = evidence.parts_of_rows(Scope::Program, in_loop).pop()?;
        let build = evidence.build(&cost);
        cost.saved_ns *= saving * (1.0 - stalls);
        (can_change(&build) && build.language != Language::Go)
            .then(|| cost.explain(Gain::Work, WHAT, [fact], advice(&build)))
    };
    evidence
        .rows(is_affected)
        .into_iter()
        .filter_map(of_calls)
        .chain(evidence.loops().filter_map(of_loop))
        .collect()
}
