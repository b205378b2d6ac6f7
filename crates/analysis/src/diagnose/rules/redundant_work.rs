//! Results that were already known are computed again, or are stored and never read.

use whyslow_profile::{Scans, Unit};

use crate::account::Row;
use crate::diagnose::known_calls::Kind;
use crate::diagnose::prelude::*;
use crate::diagnose::units::Pool;
use crate::libraries::Role;

/// Of the studies, and of a cost.
const MOSTLY: f64 = 0.7;
/// Of a unit's instructions. Studies are short, so the run has more.
const LEAST_REPEATED: f64 = 0.6;
/// Less work than this takes no longer than looking up its result.
const FEWEST_INSTRUCTIONS: f64 = 36.0;
/// Any large program repeats itself a little, in ways that are not worth a cache.
const LEAST_SHARE: f64 = 0.25;
const FEWEST_RECAPTURES: f64 = 5.0;
const SMALL_SAMPLE: f64 = 64.0;
const FEWEST_DEAD_BYTES: u64 = 16;

fn repeats(unit: &Unit) -> bool {
    unit.repeated_instructions as f64
        >= LEAST_REPEATED * (unit.repeated_instructions + unit.first_instructions).max(1) as f64
}

/// A long visit is seen only a few times, and the first two cannot count.
fn always_repeats(unit: &Unit) -> bool {
    unit.distinct <= 1 && unit.repeated_instructions > 0 && unit.items + 1 >= unit.visits
}

/// It does little but read memory that other code keeps storing to. To know that nothing changed would take as long.
fn checks_for_changes(pool: &Pool) -> bool {
    pool.sum(|unit| unit.scans.rewritten_lines) >= pool.sum(|unit| unit.scans.visits) / 4.0
        && pool.sum(|unit| unit.scans.instructions) < 100.0 * pool.sum(|unit| unit.scans.lines)
        && pool.footprint_bytes() >= 512.0
        && pool.sum(|unit| unit.scans.stored_bytes) < pool.sum(|unit| unit.scans.loaded_bytes) / 4.0
}

/// Studies see very little of a run. If they still meet the inputs of earlier ones, the run has each of those many times.
fn is_recaptured(pool: &Pool) -> bool {
    let (all, mut before, mut caught, mut recaptured) = (pool.sum(|unit| unit.marked), 0.0, 0.0, 0.0);
    for unit in &pool.sightings {
        if before >= all / 4.0 {
            caught += unit.marked as f64;
            recaptured += unit.recaptured as f64;
        }
        before += unit.marked as f64;
    }
    // In a large sample, a few common inputs among many unique ones are soon met again.
    recaptured >= FEWEST_RECAPTURES && recaptured >= caught * if caught < SMALL_SAMPLE { 0.15 } else { 0.5 }
}

fn is_repeated(pool: &Pool) -> bool {
    (is_repeated_soon(pool) || is_recaptured(pool)) && !checks_for_changes(pool)
}

fn is_repeated_soon(pool: &Pool) -> bool {
    let (repeated, first) =
        (pool.sum(|unit| unit.repeated_instructions), pool.sum(|unit| unit.first_instructions));
    let agreeing = pool.sightings.iter().filter(|unit| repeats(unit) || always_repeats(unit)).count();
    agreeing >= pool.sightings.len().min(2)
        && (repeated >= LEAST_REPEATED * (repeated + first) || pool.agreement(always_repeats) >= MOSTLY)
        && (agreeing >= 2 || pool.sum(|unit| unit.visits) >= 20.0)
}

/// Each visit is for another item, on data that nothing changes, and yet most of its arithmetic is that of earlier ones.
fn has_invariant_part(unit: &Unit) -> bool {
    let Scans { visits, products, old_products, instructions, rewritten_lines, .. } = unit.scans;
    visits >= 4
        && unit.items.min(unit.distinct) + 1 >= unit.visits
        && rewritten_lines == 0
        && old_products >= 4 * products.max(1)
        && old_products >= instructions / 10
}

fn is_partly_repeated(pool: &Pool) -> bool {
    pool.sightings.len() >= 2 && pool.agreement(has_invariant_part) >= MOSTLY
}

fn partly_repeated<'e, 'a>(pool: &Pool, cost: Cost<'e, 'a>) -> Draft<'e, 'a> {
    let share = pool.sum(|unit| unit.scans.old_products)
        / pool.sum(|unit| unit.scans.old_products + unit.scans.products);
    let fact = format!(
        "Each {} is for another item, but {} of its arithmetic is on numbers that it has had before.",
        pool.visit_word(),
        words::percent(share)
    );
    let advice = "Work out the part that does not depend on the item once, and keep it in a table.";
    cost.explain(Gain::Work, "works out results that it already had", [fact], advice)
}

fn only_fills(unit: &Unit) -> bool {
    unit.scans.loaded_bytes < unit.scans.stored_bytes / 8
}

/// Nothing else comes of it. If the program does not turn from item to item, it is a benchmark that drops its results.
fn is_unread(unit: &Unit) -> bool {
    let dead_per_instruction = unit.dead_bytes as f64
        / unit.followed_visits as f64
        / (unit.instructions as f64 / unit.visits as f64);
    unit.followed_visits >= 4
        && unit.dead_bytes / FEWEST_DEAD_BYTES >= unit.followed_visits
        && 2 * unit.items >= unit.visits
        && if only_fills(unit) {
            unit.dead_bytes >= 8 * unit.read_bytes
        } else {
            // A few bytes after much work are its scratch space, and its result went elsewhere.
            let least = if unit.is_call && !unit.returns_value { 0.01 } else { 0.25 };
            unit.read_bytes == 0 && dead_per_instruction >= least
        }
}

fn is_dead(pool: &Pool) -> bool {
    pool.sightings.len() >= 2 && pool.agreement(is_unread) >= MOSTLY
}

fn unread<'e, 'a>(pool: &Pool, cost: Cost<'e, 'a>) -> Draft<'e, 'a> {
    let each = |bytes: f64| format::bytes(bytes / pool.sum(|unit| unit.followed_visits));
    let read = pool.sum(|unit| unit.read_bytes);
    let fact = format!(
        "Each {} stores {} that are overwritten before anything reads them, and {} that are read.",
        pool.visit_word(),
        each(pool.sum(|unit| unit.dead_bytes)),
        if read == 0.0 { "none".into() } else { each(read) }
    );
    let advice = if pool.agreement(only_fills) > 0.5 {
        "Clear only the part that was used, or do not clear what is about to be overwritten."
    } else {
        "Do this only when its result is wanted: test first, or put it off until something asks for it."
    };
    cost.explain(Gain::Work, "stores results that nothing reads", [fact], advice)
}

fn repeated<'e, 'a>(evidence: &Evidence<'e, 'a>, pool: &Pool, cost: Cost<'e, 'a>) -> Draft<'e, 'a> {
    let distinct = pool.sightings.iter().map(|unit| unit.distinct).max().unwrap_or(0);
    let is_soon = is_repeated_soon(pool);
    let share = pool.sum(|unit| unit.repeated_instructions)
        / pool.sum(|unit| unit.repeated_instructions + unit.first_instructions);
    let times = evidence
        .visits_in_run(pool)
        .map_or("again and again".into(), |visits| format!("about {} times", words::rough(visits)));
    let inputs = match distinct {
        _ if !is_soon => "and even a small sample of them had the same inputs again and again".into(),
        0 | 1 => "with the same inputs as the time before".into(),
        _ if share >= 0.9 => {
            format!("with only about {} different inputs at a time", words::rough(distinct as f64))
        }
        _ => format!("and at least {} of that work is on inputs that it has just had", words::percent(share)),
    };
    let facts = [
        format!("This {} {times}, {inputs}.", if pool.is_call { "call is made" } else { "loop is run" }),
        format!("It takes {} instructions each time.", words::rough(pool.mean(|unit| unit.instructions))),
    ];
    let advice = match distinct {
        0 | 1 if is_soon => {
            "Work it out once, before the loop over the items, and again only when its inputs change."
        }
        _ => "Keep each result in a table or a map, by its inputs, and look it up.",
    };
    // With one input, the work is done once in place of once for each item.
    let gain = if is_soon && distinct <= 1 { Gain::Grows } else { Gain::Work };
    cost.explain(gain, "works out results that it already had", facts, advice)
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let is_wanted = |pool: &Pool| {
        !evidence.selection.is_standard_code(pool.location)
            && pool.mean(|unit| unit.instructions) >= FEWEST_INSTRUCTIONS
            && (is_repeated(pool) || is_dead(pool) || is_partly_repeated(pool))
    };
    let draft = |(pool, cost): (&Pool<'a>, Cost<'e, 'a>)| {
        let is_mostly =
            |test: &dyn Fn(&Row) -> bool| cost.thread_ns(test) > MOSTLY * cost.thread_ns(|_| true);
        let kind = |row: &Row| Some(evidence.known_call(row)?.entry().kind);
        let has_one_input = pool.agreement(|unit| unit.distinct <= 1) >= MOSTLY;
        // These have causes of their own, with more exact advice.
        let is_another_cause = is_mostly(&|row| kind(row) == Some(Kind::Avoidable) || !row.is_user())
            || is_mostly(&|row| evidence.role(row).is_some_and(|role| role != Role::Copies));
        let is_plain_power = pool.mean(|unit| unit.plain_exponents) > MOSTLY;
        let is_costly = |row: &Row| {
            kind(row).is_some_and(|kind| kind == Kind::Costly || kind == Kind::Power && is_plain_power)
        };
        let is_library_work =
            is_mostly(&is_costly) && !has_one_input || is_mostly(&|row| evidence.role(row).is_some());
        match (is_another_cause || cost.wall_ns() < LEAST_SHARE * evidence.span_ns, is_dead(pool)) {
            (true, _) => None,
            // A copy that is hardly read is still put right by not copying.
            (_, true)
                if is_mostly(&|row| evidence.role(row).is_some()) && pool.agreement(only_fills) <= 0.5 =>
            {
                None
            }
            (_, true) => Some(unread(pool, cost)),
            _ if is_library_work => None,
            _ if is_repeated(pool) => Some(repeated(evidence, pool, cost)),
            _ => Some(partly_repeated(pool, cost)),
        }
    };
    evidence.unit_costs(is_wanted).into_iter().filter_map(draft).collect()
}
