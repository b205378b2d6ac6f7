//! The work for each item grows with the number of items.
//!
//! Two things have to hold. Each visit of a call or loop goes over much the same memory as earlier ones, and computes
//! nothing new from it, which a kernel over all pairs does. And its length changes: steadily from one visit to the next,
//! or over the run, or at random as that of a search from the start does.

use whyslow_profile::{Scans, Unit};

use crate::diagnose::prelude::*;
use crate::diagnose::units::Pool;

/// A shorter scan is about as quick as an index.
const FEWEST_INSTRUCTIONS: u64 = 250;
const LONG_VISIT: u64 = 40_000;
const FEWEST_LINES: u64 = 4;
const FEWEST_LINES_AT_LAST: f64 = 10.0;
/// Of the studies.
const MOST_AGREE: f64 = 0.65;
/// Between two studies. Less will do if the visits within each were seen to drift.
const LEAST_GROWTH: f64 = 1.4;
const LEAST_STEADY_GROWTH: f64 = 1.1;
const FEWEST_CHANGES: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Growth {
    Steady,
    OverRun,
    Search,
    Shift,
}

fn size(scans: &Scans) -> f64 {
    scans.instructions as f64 / scans.visits as f64
}

fn lines(scans: &Scans) -> f64 {
    scans.lines as f64 / scans.visits as f64
}

/// The standard deviation over the mean, of the visits' instructions and of their lines.
fn spreads(scans: &Scans) -> [f64; 2] {
    let spread =
        |squares: f64, mean: f64| (squares / scans.visits as f64 / mean.powi(2) - 1.0).max(0.0).sqrt();
    [spread(scans.instruction_squares, size(scans)), spread(scans.line_squares, lines(scans))]
}

/// Its visits differ much in length, and the longer ones go over that much more memory.
fn varies(scans: &Scans) -> bool {
    let [instructions, lines] = spreads(scans);
    instructions >= 0.2 && (0.7..1.4).contains(&(lines / instructions))
}

/// Most of each visit's lines are those of the one before.
fn keeps_lines(scans: &Scans) -> bool {
    scans.kept_lines as f64 >= 0.75 * (scans.lines as f64 - lines(scans))
}

/// A usual visit goes over much of all that they go over together.
fn covers_much(scans: &Scans) -> bool {
    lines(scans) >= 0.2 * scans.new_lines as f64 && scans.lines >= 2 * scans.new_lines
}

fn goes_over_old_data(unit: &Unit) -> bool {
    let scans = &unit.scans;
    scans.instructions / FEWEST_INSTRUCTIONS >= scans.visits
        // A sort that divides and conquers has as much work in its short visits as in its long ones.
        && scans.instructions as f64 >= 0.85 * unit.instructions as f64
        && scans.lines / FEWEST_LINES >= scans.visits
        && scans.loaded_bytes >= scans.lines
        && scans.products <= scans.old_products.max(scans.instructions / 64)
        && 3 * scans.rewritten_lines <= scans.lines
        && (keeps_lines(scans) || covers_much(scans) || scans.lines >= 8 * scans.new_lines)
}

/// One that rearranges its data may be halving them instead, and then soon gets down to short visits.
fn is_search(unit: &Unit) -> bool {
    let scans = &unit.scans;
    let is_even =
        6 * unit.linkage < unit.instructions && scans.visits >= 32 && 5 * scans.visits >= 4 * unit.visits;
    // Of two walks from one start, the longer has all the lines of the shorter. Lookups in a small table have not.
    let shared = 1.0 - 0.6 * spreads(scans)[1];
    scans.visits >= 4
        && (scans.kept_lines as f64 >= (shared - 0.15) * (scans.lines as f64 - lines(scans))
            || size(scans) >= LONG_VISIT as f64)
        && covers_much(scans)
        && varies(scans)
        && (scans.stored_bytes <= scans.loaded_bytes / 16 || is_even)
}

/// It moves a long run of memory along itself, as removing or inserting at the front does.
fn shifts(scans: &Scans) -> bool {
    let is_each_line_once = |bytes: u64| (56.0..72.0).contains(&(bytes as f64 / scans.lines as f64));
    size(scans) >= LONG_VISIT as f64 / 8.0
        && is_each_line_once(scans.loaded_bytes)
        && is_each_line_once(scans.stored_bytes)
        && 2 * scans.updated_lines >= scans.lines
}

/// One study has its visits of all lengths.
fn is_triangle(unit: &Unit) -> bool {
    varies(&unit.scans) && unit.scans.visits >= 32
}

/// The studies in which it goes over old data.
fn rescans<'a>(pool: &Pool<'a>) -> Vec<&'a Unit> {
    pool.sightings.iter().copied().filter(|unit| unit.scans.visits >= 2 && goes_over_old_data(unit)).collect()
}

fn growth(pool: &Pool) -> Option<Growth> {
    let units = rescans(pool);
    let compared = pool.sightings.iter().filter(|unit| unit.scans.visits >= 2).count();
    // A visit can be so long that a study has room for two only once. Those must differ, by about one item.
    let drifts = |unit: &Unit| unit.scans.rises + unit.scans.falls > 0 && spreads(&unit.scans)[0] < 0.01;
    let is_shift = !units.is_empty() && units.iter().all(|unit| shifts(&unit.scans));
    if !matches!(units[..], [_, _, ..]) && !units.iter().any(|unit| drifts(unit)) && !is_shift
        || (units.len() as f64) < MOST_AGREE * compared as f64
    {
        return None;
    }
    let all = || units.iter().map(|unit| &unit.scans);
    let mostly = |test: fn(&Unit) -> bool| {
        units.iter().filter(|unit| test(unit)).count() as f64 >= MOST_AGREE * units.len() as f64
    };
    let by_size = |a: &&Scans, b: &&Scans| size(a).total_cmp(&size(b));
    let single = pool
        .sightings
        .iter()
        .map(|unit| &unit.scans)
        .filter(|scans| scans.visits == 1 && scans.instructions >= LONG_VISIT);
    let sized = all().chain(single.filter(|_| units.iter().any(|unit| drifts(unit))));
    let (least, most) = (sized.clone().min_by(by_size)?, sized.max_by(by_size)?);
    let error = |scans: &Scans| size(scans) * spreads(scans)[0] / (scans.visits as f64).sqrt();
    let ratio = size(most) / size(least);
    let differs = size(most) - size(least) > 3.0 * (error(least) + error(most))
        && lines(most) / lines(least) >= ratio.powf(0.55);

    let changes: u64 = all().map(|scans| scans.rises + scans.falls).sum();
    let is_steady = changes >= FEWEST_CHANGES
        && all().map(|scans| scans.rises.max(scans.falls)).sum::<u64>() as f64 >= 0.92 * changes as f64
        && mostly(|unit| keeps_lines(&unit.scans))
        && mostly(|unit| is_triangle(unit) || spreads(&unit.scans)[0] < 0.3)
        && (differs && ratio >= LEAST_STEADY_GROWTH || mostly(is_triangle));
    // A search that mostly fails goes through all items each time, and now and then stops early.
    let creeps = units.iter().any(|unit| {
        let Scans { rises, falls, .. } = unit.scans;
        drifts(unit) && keeps_lines(&unit.scans) && rises.min(falls) == 0 && rises + falls >= FEWEST_CHANGES
    });
    let rises = units.windows(2).filter(|pair| size(&pair[1].scans) > size(&pair[0].scans)).count();
    let has_trend = units.len() >= 5 && 8 * rises.min(units.len() - 1 - rises) < units.len();
    let is_alike = |unit: &Unit| is_search(unit) || keeps_lines(&unit.scans) && spreads(&unit.scans)[0] < 0.2;
    let kinds = [
        (Growth::Steady, is_steady || creeps && ratio >= LEAST_STEADY_GROWTH),
        (Growth::OverRun, differs && ratio >= LEAST_GROWTH && (has_trend || mostly(is_alike))),
        (Growth::Search, units.len() >= 2 && mostly(is_search)),
        (Growth::Shift, is_shift),
    ];
    kinds
        .into_iter()
        .find_map(|(growth, holds)| (holds && lines(most) >= FEWEST_LINES_AT_LAST).then_some(growth))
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
        let (growth, scans) = (growth(pool)?, rescans(pool));
        let extents = || scans.iter().map(|unit| 64.0 * lines(&unit.scans));
        let [least, most] =
            [extents().fold(f64::INFINITY, f64::min), extents().fold(0.0, f64::max)].map(format::bytes);
        let extent = if least == most { most } else { format!("{least} to {most}") };
        let items = evidence
            .count_in_run(pool.sum(|unit| unit.scans.visits))
            .map_or("item".into(), |visits| format!("of about {} items", words::rough(visits)));
        let copies = cost.thread_ns(|row| evidence.role(row).is_some()) > cost.thread_ns(|_| true) / 2.0;
        // Other code that moves each element once may be reversing or permuting them.
        (copies || growth != Growth::Shift).then_some(())?;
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
                Growth::Shift => "It moves all that the list holds along by a few places.".into(),
                Growth::Search => {
                    "It starts from the same place each time, and goes as far as that item needs.".into()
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
    evidence.innermost_unit_costs(|pool| growth(pool).is_some()).into_iter().filter_map(draft).collect()
}
