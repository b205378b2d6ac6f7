//! Source on the left, assembly on the right, and loops as brackets between them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use whyslow_analysis::format::{amount, percent};
use whyslow_analysis::{AnnotatedInstruction, Annotation, Listing, Loop, SourcePosition};

use super::names::shorten;
use super::overview::{join, notes};
use super::text::{Paint, cut_end, cut_start, printable, width};
use super::{Style, events, sampled, topdown, traces};

/// A longer function shows only its hot parts, unless all of it is asked for.
const SHORT_FUNCTION: usize = 80;
const CONTEXT: usize = 4;
const HOT_INSTRUCTION_SHARE: f64 = 0.004;
const HOT_LOOP_SHARE: f64 = 0.02;
const LOOP_LANES: usize = 4;

pub fn annotation(annotation: &Annotation, show_all: bool, style: &Style) -> String {
    let placed =
        annotation.listings.iter().flat_map(|listing| &listing.instructions).filter(|i| i.position.is_some());
    let main_file = placed
        .max_by(|a, b| a.share.total_cmp(&b.share))
        .and_then(|hottest| Some(hottest.position.as_ref()?.file));
    let mut header = header(annotation, style);
    header.extend(main_file.map(|file| format!("{}:", cut_start(&printable(file), style.columns - 1))));
    let listings =
        annotation.listings.iter().map(|listing| lines(annotation, listing, main_file, show_all, style));
    let loops = annotation.hot_loops.iter().map(|found| topdown::loop_details(found, style));
    join([header].into_iter().chain(listings).chain(loops).chain([notes(&annotation.notes, style)]))
}

pub(super) fn header(annotation: &Annotation, style: &Style) -> Vec<String> {
    let name = style.paint(Paint::Strong, &shorten(&printable(annotation.name), style.columns / 2));
    let mut header = vec![
        format!(
            "{name} in {}: {} of {}, {} samples",
            printable(annotation.module),
            percent(annotation.self_share),
            events::measure(annotation.primary_event),
            annotation.samples
        ),
        style.paint(Paint::Faint, &events::instruction_legend(annotation)),
    ];
    let totals: Vec<_> = annotation
        .throughput
        .map(traces::throughput)
        .into_iter()
        .chain(annotation.mix.iter().flat_map(traces::mix_totals))
        .collect();
    header.extend((!totals.is_empty()).then(|| totals.join(", ")));
    let tree = annotation.breakdowns.best().map(topdown::headline);
    header.extend(tree.map(|line| cut_end(&line, style.columns)));
    header.extend(events::totals_line(&annotation.events, style));
    header
}

/// Gives each loop that is worth marking a lane, with inner loops nearest to the code.
pub(super) fn lanes<'a>(listing: &'a Listing) -> Vec<Vec<&'a Loop>> {
    let is_short = listing.instructions.len() <= SHORT_FUNCTION;
    let mut loops: Vec<_> =
        listing.loops.iter().filter(|found| is_short || found.share >= HOT_LOOP_SHARE).collect();
    loops.sort_by_key(|found| found.span.end() - found.span.start());
    let overlap =
        |a: &RangeInclusive<usize>, b: &RangeInclusive<usize>| a.start() <= b.end() && b.start() <= a.end();
    let mut lanes: Vec<Vec<&Loop>> = Vec::new();
    for found in loops {
        let lane = lanes
            .iter()
            .rposition(|lane| lane.iter().any(|other| overlap(&other.span, &found.span)))
            .map_or(0, |taken| taken + 1);
        if lane < LOOP_LANES {
            lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
            lanes[lane].push(found);
        }
    }
    lanes.reverse();
    lanes
}

fn shown(listing: &Listing, show_all: bool) -> Vec<bool> {
    let count = listing.instructions.len();
    let mut shown = vec![show_all || count <= SHORT_FUNCTION; count];
    for (index, _) in listing
        .instructions
        .iter()
        .enumerate()
        .filter(|(_, instruction)| events::top_share(instruction) >= HOT_INSTRUCTION_SHARE)
    {
        shown[index.saturating_sub(CONTEXT)..count.min(index + CONTEXT)].fill(true);
    }
    for found in listing
        .loops
        .iter()
        .filter(|found| found.share >= HOT_LOOP_SHARE && found.span.clone().count() <= SHORT_FUNCTION)
    {
        shown[found.span.clone()].fill(true);
    }
    // A line that says that one instruction is hidden saves nothing.
    for index in 1..count.saturating_sub(1) {
        shown[index] |= shown[index - 1] && shown[index + 1];
    }
    shown
}

pub(super) fn share_cell(share: f64, style: &Style) -> String {
    style.paint(
        Paint::for_share(share),
        &format!("{:>6}", if share > 0.0 { percent(share) } else { String::new() }),
    )
}

/// Lines of `main_file` go by their number alone. The cell is `columns` wide, and comes with whether its text was cut.
fn source_cell(
    instruction: &AnnotatedInstruction,
    main_file: Option<&str>,
    columns: usize,
    style: &Style,
) -> (String, bool) {
    let place = |position: &SourcePosition| {
        if Some(position.file) == main_file { format!("{:>4}", position.line) } else { position.brief() }
    };
    let place =
        cut_start(&printable(&instruction.position.as_ref().map(place).unwrap_or_default()), columns / 2);
    let whole = printable(instruction.source.unwrap_or_default());
    let source = cut_end(whole.trim(), columns.saturating_sub(width(&place) + 9));
    let padding = " ".repeat(columns.saturating_sub(8 + width(&place) + width(&source)));
    let (share, place) = (share_cell(instruction.line_share, style), style.paint(Paint::Faint, &place));
    (format!("{share} {place} {source}{padding}"), source != whole.trim())
}

fn lines(
    annotation: &Annotation,
    listing: &Listing,
    main_file: Option<&str>,
    show_all: bool,
    style: &Style,
) -> Vec<String> {
    let (lanes, shown) = (lanes(listing), shown(listing, show_all));
    let has_lines = listing.instructions.iter().any(|instruction| instruction.position.is_some());
    let has_counts = listing.instructions.iter().any(|instruction| instruction.executions.is_some());
    let executions_width = if has_counts { 7 } else { 0 };
    let count_width = executions_width + events::instruction_width(annotation);
    let left = if has_lines {
        (style.columns / 2)
            .min(style.columns.saturating_sub(52 + executions_width + count_width))
            .clamp(24, 90)
    } else {
        0
    };
    let gutter = |mark: &dyn Fn(&Loop) -> Option<char>| {
        style.paint(
            Paint::Good,
            &lanes
                .iter()
                .map(|lane| lane.iter().find_map(|found| mark(found)).unwrap_or(' '))
                .collect::<String>(),
        )
    };
    let mut lines = Vec::new();
    let (mut previous, mut seen) = (None, BTreeSet::new());
    for (index, instruction) in listing.instructions.iter().enumerate() {
        if !shown[index] {
            if index == 0 || shown[index - 1] {
                let hidden = shown[index..].iter().take_while(|is_shown| !**is_shown).count();
                let share: f64 =
                    listing.instructions[index..index + hidden].iter().map(|hidden| hidden.share).sum();
                let bars = gutter(&|found| found.span.contains(&index).then_some('│'));
                lines.push(format!(
                    "{:left$}{}{:count_width$} {bars} {}",
                    "",
                    share_cell(share, style),
                    "",
                    style.paint(Paint::Faint, &format!("… {hidden} instructions (--all shows them)"))
                ));
            }
            previous = None;
            continue;
        }
        if let Some(starting) = lanes.iter().flatten().find(|found| *found.span.start() == index) {
            let bars = gutter(&|found| {
                found.span.contains(&index).then_some(if *found.span.start() == index {
                    '┌'
                } else {
                    '│'
                })
            });
            lines.push(format!(
                "{:left$}{:6}{:count_width$} {bars} {}",
                "",
                "",
                "",
                style.paint(Paint::Good, &format!("loop, {}", percent(starting.share)))
            ));
        }
        let is_new_line = has_lines && previous.replace(&instruction.position) != Some(&instruction.position);
        let cell = |columns| source_cell(instruction, main_file, columns, style);
        let source = match (is_new_line && instruction.position.is_some()).then(|| cell(left)) {
            // A long line has a row to itself where it is first shown.
            Some((_, true)) if seen.insert(&instruction.position) => {
                lines.push(cell(style.columns).0.trim_end().into());
                " ".repeat(left)
            }
            Some((source, _)) => source,
            None => " ".repeat(left),
        };
        let bars = gutter(&|found| {
            found.span.contains(&index).then_some(if *found.span.end() == index { '└' } else { '│' })
        });
        let address = format!("{:x}", instruction.address);
        let room = style.columns.saturating_sub(left + 9 + count_width + lanes.len() + address.len()).max(20);
        let code = instruction_text(instruction, |target, used| {
            shorten(&printable(target), room.saturating_sub(used))
        });
        let count = format!(
            "{}{:>executions_width$}",
            events::instruction_cells(annotation, instruction),
            instruction.executions.map(|count| amount(count.value)).unwrap_or_default()
        );
        let figures = share_cell(instruction.share, style) + &style.paint(Paint::Faint, &count);
        let code = cut_end(&code, room);
        lines.push(format!("{source}{figures} {bars} {} {code}", style.paint(Paint::Faint, &address)));
        let bars =
            gutter(&|found| (found.span.contains(&index) && *found.span.end() != index).then_some('│'));
        let indent = format!("{:left$}{:6}{:count_width$} {bars} {}", "", "", "", " ".repeat(address.len()));
        // The first goes beside the instruction if it fits, and the others below.
        for (number, remark) in remarks(instruction).iter().enumerate() {
            let remark = format!("; {}", printable(remark));
            if number > 0 || width(&code) + 1 + width(&remark) > room {
                lines.push(indent.clone());
            }
            let last = lines.len() - 1;
            lines[last] += &format!(" {}", style.paint(Paint::Faint, &cut_end(&remark, room.max(40))));
        }
    }
    lines
}

/// With its target's name for an address. `name` takes that, and the width of what comes before it.
pub fn instruction_text(instruction: &AnnotatedInstruction, name: impl Fn(&str, usize) -> String) -> String {
    match (instruction.target, instruction.text.rsplit_once(' ')) {
        (Some(target), Some((operation, _address))) => {
            format!("{operation} {}", name(target, operation.len() + 1))
        }
        // In Intel's syntax these words take more room than they tell.
        _ => instruction.text.replace(" ptr ", " "),
    }
}

/// What the processor's records or the traces say of a branch or an access.
pub fn instruction_behaviour(instruction: &AnnotatedInstruction) -> Option<String> {
    let walks = instruction.accesses.iter().find(|access| access.stride != Some(0));
    let access = walks.map(|access| {
        format!("{} in {}", traces::pattern(access), access.data.first().map_or("?", |(name, _)| name))
    });
    sampled::remark(&instruction.sampled).or(instruction.branch.as_ref().map(traces::behaviour)).or(access)
}

/// That, and what the model says.
pub(super) fn remarks(instruction: &AnnotatedInstruction) -> Vec<String> {
    let traced = instruction_behaviour(instruction);
    traced.into_iter().chain(instruction.modelled.iter().flat_map(topdown::remarks)).collect()
}
