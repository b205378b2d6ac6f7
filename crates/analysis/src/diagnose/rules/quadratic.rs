//! The work for each item grows with the number of items.
//!
//! Two things have to hold. Each visit of a call or loop goes over much the same memory as earlier ones, and computes
//! nothing new from it, which a kernel over all pairs does. And its length changes: steadily from one visit to the next,
//! or over the run, or at random as that of a search from the start does.

use whyslow_profile::Unit;

use crate::diagnose::prelude::*;
use crate::diagnose::units::Pool;

/// A shorter scan is about as quick as an index.
const FEWEST_INSTRUCTIONS: u64 = 250;
const FEWEST_LINES: u64 = 4;
/// Of the replays.
const MOST_AGREE: f64 = 0.65;
const LEAST_GROWTH: f64 = 1.4;

#[derive(Clone, Copy, PartialEq)]
enum Growth {
    Steady,
    OverRun,
    Search,
}

fn size(unit: &Unit) -> f64 {
    unit.instructions as f64 / unit.visits as f64
}

fn lines(unit: &Unit) -> f64 {
    unit.lines as f64 / unit.visits as f64
}

/// The standard deviation over the mean, of the visits' instructions and of their lines.
fn spreads(unit: &Unit) -> [f64; 2] {
    let spread =
        |squares: f64, mean: f64| (squares / unit.visits as f64 / mean.powi(2) - 1.0).max(0.0).sqrt();
    [spread(unit.instruction_squares, size(unit)), spread(unit.line_squares, lines(unit))]
}

/// Most of each visit's lines are those of the one before.
fn keeps_lines(unit: &Unit) -> bool {
    unit.kept_lines as f64 >= 0.75 * (unit.lines as f64 - lines(unit))
}

/// A usual visit goes over much of all that they go over together.
fn covers_much(unit: &Unit) -> bool {
    lines(unit) >= 0.2 * unit.new_lines as f64 && unit.lines >= 2 * unit.new_lines
}

fn goes_over_old_data(unit: &Unit) -> bool {
    unit.instructions / FEWEST_INSTRUCTIONS >= unit.visits
        && unit.lines / FEWEST_LINES >= unit.visits
        && unit.loaded_bytes >= unit.lines
        && 40 * unit.products <= unit.instructions
        && 3 * unit.rewritten_lines <= unit.lines
        && (keeps_lines(unit) || covers_much(unit) || unit.lines >= 8 * unit.new_lines)
}

fn is_steady(pool: &Pool) -> bool {
    let changes = pool.sum(|unit| unit.rises + unit.falls);
    changes >= 6.0
        && pool.sum(|unit| unit.rises.max(unit.falls)) >= 0.92 * changes
        && pool.agreement(keeps_lines) >= MOST_AGREE
}

fn changes_over_run(pool: &Pool, scans: &[&Unit]) -> Option<bool> {
    let by_size = |a: &&&Unit, b: &&&Unit| size(a).total_cmp(&size(b));
    let (least, most) = (scans.iter().min_by(by_size)?, scans.iter().max_by(by_size)?);
    let error = |unit: &Unit| size(unit) * spreads(unit)[0] / (unit.visits as f64).sqrt();
    let growth = size(most) / size(least);
    let rises = scans.windows(2).filter(|pair| size(pair[1]) > size(pair[0])).count();
    let has_trend = scans.len() >= 5 && rises.min(scans.len() - 1 - rises) * 8 < scans.len();
    Some(
        growth >= LEAST_GROWTH
            && size(most) - size(least) > 3.0 * (error(least) + error(most))
            && lines(most) / lines(least) >= growth.powf(0.7)
            && (has_trend
                || pool.agreement(|unit| covers_much(unit) || keeps_lines(unit) && spreads(unit)[0] < 0.1)
                    >= MOST_AGREE),
    )
}

fn is_search(unit: &Unit) -> bool {
    let [instructions, lines] = spreads(unit);
    unit.visits >= 4
        && covers_much(unit)
        && instructions >= 0.2
        && (0.7..1.4).contains(&(lines / instructions))
}

fn scans<'a>(pool: &Pool<'a>) -> Vec<&'a Unit> {
    pool.sightings.iter().copied().filter(|unit| unit.visits >= 2 && goes_over_old_data(unit)).collect()
}

fn growth(pool: &Pool) -> Option<Growth> {
    let (scans, compared) =
        (scans(pool), pool.agreement(|unit| unit.visits >= 2) * pool.sightings.len() as f64);
    if scans.len() < 2 || (scans.len() as f64) < MOST_AGREE * compared {
        return None;
    }
    let is_search =
        scans.iter().filter(|unit| is_search(unit)).count() as f64 >= MOST_AGREE * scans.len() as f64;
    let kinds = [
        (Growth::Search, is_search),
        (Growth::Steady, is_steady(pool)),
        (Growth::OverRun, changes_over_run(pool, &scans)?),
    ];
    kinds.into_iter().find_map(|(growth, holds)| holds.then_some(growth))
}

fn advice(language: Language, copies: bool) -> String {
    let (index, queue, text) = match language {
        Language::Cpp => {
            ("std::unordered_map or std::unordered_set", "a std::deque, or one std::erase_if", "+=")
        }
        Language::Rust => ("a HashMap or HashSet", "a VecDeque, swap_remove or one retain", "push_str"),
        Language::Go => ("a map", "a slice that starts later", "a strings.Builder"),
        Language::Managed(_) => ("a set or a dictionary", "a deque", "one join"),
        _ => ("a hash table", "an index to the first item", "a pointer to the end"),
    };
    if copies {
        format!(
            "Do not move or copy all items for each one. Remove with {queue}; append with {text}; or collect first and sort once."
        )
    } else {
        format!(
            "Do not start over for each item. Look it up in {index}, or carry the position, length or total on from the item before."
        )
    }
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let draft = |(pool, cost): (&Pool<'a>, Cost<'e, 'a>)| {
        let (growth, scans) = (growth(pool)?, scans(pool));
        let extents = || scans.iter().map(|unit| 64.0 * lines(unit));
        let [least, most] =
            [extents().fold(f64::INFINITY, f64::min), extents().fold(0.0, f64::max)].map(format::bytes);
        let extent = if least == most { most } else { format!("{least} to {most}") };
        let items = evidence
            .visits_in_run(pool)
            .map_or("item".into(), |visits| format!("of about {} items", words::rough(visits)));
        let copies = cost.thread_ns(|row| evidence.role(row).is_some()) > cost.thread_ns(|_| true) / 2.0;
        let facts = [
            format!(
                "For each {items} it {} the same {extent} again.",
                if copies { "copies" } else { "goes over" }
            ),
            match growth {
                Growth::Steady => {
                    format!("The length changes steadily from each {} to the next.", pool.visit_word())
                }
                Growth::OverRun => "The length changes as the run goes on.".into(),
                Growth::Search => {
                    "It starts from the same place, and stops where it finds what it wants.".into()
                }
            },
            "So twice as many items, in a list twice as long, take four times as long.".into(),
        ];
        let advice = advice(evidence.build(&cost).language, copies);
        Some(cost.explain(
            Gain::Grows,
            "does work for each item that grows with the number of items",
            facts,
            advice,
        ))
    };
    evidence.unit_costs(true, |pool| growth(pool).is_some()).into_iter().filter_map(draft).collect()
}
