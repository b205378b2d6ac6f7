//! Calling costs more than the work that is called for.

use whyslow_profile::LocationId;

use crate::account::Row;
use crate::diagnose::evidence::Loop;
use crate::diagnose::prelude::*;
use crate::diagnose::units::{Cover, Pool};
use crate::traces::modelling::{MISPREDICTS, MISSES};
use crate::weights::heaviest;

/// The caller's part of a call: passing arguments, and what it cannot keep in registers or optimize across it.
const AROUND_A_CALL: f64 = 5.0;
const LONGEST_CALL: f64 = 160.0;
/// Of a call's instructions.
const LEAST_OVERHEAD: f64 = 0.45;
/// A call that gets through no more than this handles one element.
const ELEMENT_BYTES: std::ops::RangeInclusive<f64> = 0.2..=4.5;
const FEWEST_CALLS: f64 = 100.0;
const MOST_SITES: usize = 16;
/// Of the time. Any program makes some small calls.
const LEAST_SHARE: f64 = 0.3;
const MOST_STALLS: f64 = 0.35;

fn size(pool: &Pool) -> f64 {
    pool.mean(|unit| unit.instructions)
}

/// How far each call gets through memory, beyond the one before.
fn progress_bytes(pool: &Pool) -> f64 {
    64.0 * pool.mean(|unit| unit.fresh_lines)
}

fn overhead(pool: &Pool) -> f64 {
    // A routine that is called for each element makes its checks each time.
    let checks =
        pool.mean(|unit| unit.checks) * if ELEMENT_BYTES.contains(&progress_bytes(pool)) { 1.0 } else { 0.3 };
    (pool.mean(|unit| unit.linkage) + checks + AROUND_A_CALL) / (size(pool) + AROUND_A_CALL)
}

fn is_small_call(pool: &Pool) -> bool {
    pool.is_call
        && pool.mean_visits() >= FEWEST_CALLS
        && size(pool) <= LONGEST_CALL
        && overhead(pool) >= LEAST_OVERHEAD
}

/// The innermost loop around a call, if it does little else than make such calls.
fn calling_loop<'e, 'a>(evidence: &Evidence<'e, 'a>, call: &Pool, calls: &[&Pool]) -> Option<Loop<'e, 'a>> {
    let start = |pool: &Pool| evidence.selection.profile.locations[pool.location as usize];
    let around = evidence.loops().find(|found| found.model.contains(start(call)))?;
    let inside = calls.iter().filter(|call| around.model.contains(start(call)));
    let in_calls: f64 = inside.map(|call| size(call) + AROUND_A_CALL).sum();
    let is_hot = call.sum(|unit| unit.instructions) + AROUND_A_CALL * call.sum(|unit| unit.visits)
        >= evidence.units.instructions / 20.0;
    (is_hot && in_calls >= around.model.shown.instructions / 3.0).then_some(around)
}

fn advice(language: Language, is_library: bool, is_indirect: bool) -> &'static str {
    match language {
        Language::Go if is_library => "Read or write a block with each call, and loop over its slice.",
        Language::Rust if is_library => {
            "Handle a slice with each call: fill_buf and consume, read_exact, write_all or extend_from_slice."
        }
        Language::Cpp if is_library => {
            "Read or write a block with each call (read, write, append), and loop over it yourself."
        }
        _ if is_library => {
            "Read or write a block with each call (fread, fwrite), and loop over it yourself; or do this small step inline."
        }
        Language::Go if is_indirect => {
            "Pass a whole slice through the interface or func value, or call the concrete type so that it is inlined."
        }
        Language::Rust if is_indirect => {
            "Take a generic (impl Fn, impl Trait) rather than a dyn, or pass a whole slice with each call."
        }
        Language::Cpp if is_indirect => {
            "Take a template parameter rather than a std::function or a virtual call, or pass a whole range with each call."
        }
        _ if is_indirect => {
            "Pass a whole array with each call through the pointer, or call the function directly so that it can be inlined."
        }
        Language::Go => {
            "Make the function simple enough to be inlined (`go build -gcflags=-m=2` says why it is not), or give it a whole slice."
        }
        Language::Rust => "Let it be inlined (#[inline], and no #[inline(never)]), or give it a whole slice.",
        _ => {
            "Let it be inlined (define it where the caller sees it, with no noinline or weak attribute), or give it a whole array."
        }
    }
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let (selection, profile) = (evidence.selection, evidence.selection.profile);
    let calls =
        Vec::from_iter(evidence.units.pools.iter().filter(|pool| is_small_call(pool)).take(MOST_SITES));
    if calls.is_empty() {
        return Vec::new();
    }
    let under = Cover::new(selection, &calls);
    let loops =
        Vec::from_iter(calls.iter().filter_map(|call| Some((calling_loop(evidence, call, &calls)?, *call))));
    let is_users = |location: LocationId| !selection.is_standard_code(location);
    // A library's calls within itself are not for its user to change.
    let call_of = |row: &Row| {
        let leaf = row.location.filter(|_| row.is_user())?;
        let call = match under.location(row) {
            Some(site) => calls
                .iter()
                .find(|call| call.holds(profile.locations[site as usize]))
                .filter(|_| is_users(site) || is_users(leaf)),
            None => loops
                .iter()
                .find(|(around, _)| around.model.contains(profile.locations[leaf as usize]) && is_users(leaf))
                .map(|(_, call)| call),
        };
        call.copied()
    };
    let costs = evidence.placed_rows(
        Scope::Function,
        |row| f64::from(call_of(row).is_some()),
        |piece| {
            piece.leaf = call_of(piece.row).map(|call| (&profile.frames[call.location as usize][..], 1));
            under.lift(piece);
        },
    );
    let draft = |cost: Cost<'e, 'a>| {
        let (site, _) = heaviest(
            cost.pieces().iter().filter_map(|piece| Some((call_of(piece.row)?.location, piece.wall_ns))),
        )?;
        let call = calls.iter().find(|call| call.location == site)?;
        let in_callee = |row: &Row| {
            row.location.is_some_and(|leaf| !call.holds(profile.locations[leaf as usize]))
                && under.location(row).is_some()
        };
        let in_library =
            cost.thread_ns(|row| in_callee(row) && row.location.is_some_and(|leaf| !is_users(leaf)));
        let is_library = in_library > cost.thread_ns(in_callee) / 2.0;
        // A library's routine for one element may take a lock, which a call for a block would take once.
        let is_lock_part_of_call = is_library && ELEMENT_BYTES.contains(&progress_bytes(call));
        let stalls = evidence.share_of_rows(&cost, |column| {
            f64::from(
                [&MISPREDICTS[..], &MISSES, &[Limit::Divider]].iter().any(|limits| column.is_any_of(limits))
                    || column.is_any_of(&[Limit::Locked]) && !is_lock_part_of_call,
            )
        });
        (stalls < MOST_STALLS && cost.wall_ns() >= LEAST_SHARE * evidence.span_ns).then_some(())?;
        let instruction = evidence
            .code
            .of(selection.function_at(site))
            .and_then(|code| code.near(profile.locations[site as usize]).last());
        let is_indirect = instruction.is_some_and(|call| call.flow().target().is_none());
        let times = evidence
            .visits_in_run(call)
            .map_or("very often".into(), |visits| format!("about {} times", words::rough(visits)));
        let each =
            Some(progress_bytes(call)).filter(|bytes| ELEMENT_BYTES.contains(bytes)).map(|bytes| match bytes
                .round()
            {
                ..=1.0 => ", once for each byte".into(),
                bytes => format!(", once for every {bytes} bytes"),
            });
        let facts = [
            format!("It makes a call of {:.0} instructions {times}{}.", size(call), each.unwrap_or_default()),
            format!(
                "About {} of that only passes, saves, restores and checks.",
                words::percent(overhead(call))
            ),
        ];
        let advice = advice(evidence.build(&cost).language, is_library, is_indirect);
        Some(cost.explain(Gain::Work, "makes calls that cost more than the work in them", facts, advice))
    };
    costs.into_iter().filter_map(draft).collect()
}
