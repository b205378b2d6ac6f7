//! The counts of events and their ratios, as columns beside functions, lines and instructions.

use whyslow_analysis::format::{amount, duration, percent};
use whyslow_analysis::{
    AnnotatedInstruction, Annotation, EventCount, EventFigures, EventRatio, Overview, Summary,
};
use whyslow_profile::{Event, EventRole, Sampler};

use super::Style;
use super::grid::Grid;
use super::text::{Paint, cut_end, cut_start, printable, width};

const LONGEST_NAME: usize = 32;
const LONGEST_TITLE: usize = 22;
const NARROWEST_COLUMN: usize = 6;
const SECTION_ROWS: usize = 5;
const TOP_DOWN_ROWS: usize = 3;
const NOTABLE_SHARE: f64 = 0.005;
const FUNCTION_WIDTH: usize = 20;
const INSTRUCTION_COLUMNS: usize = 4;
const INSTRUCTION_CELL: usize = 7;

/// A long name loses its modifiers first.
fn short_name(event: &Event) -> String {
    let head =
        event.name.split(':').next().filter(|head| head.contains('.') && width(&event.name) > LONGEST_NAME);
    cut_end(&printable(head.unwrap_or(&event.name)), LONGEST_NAME)
}

/// What shares are of.
pub(super) fn measure(primary_event: Option<&Event>) -> String {
    primary_event
        .filter(|primary_event| primary_event.role() != EventRole::Clock)
        .map_or("CPU time".into(), short_name)
}

pub(super) fn samples_of(primary_event: Option<&Event>) -> String {
    primary_event.map(|primary_event| format!(" of {}", short_name(primary_event))).unwrap_or_default()
}

/// For samples that do not tell time.
pub(super) fn time_line(summary: &Summary) -> String {
    let wall = duration(summary.wall_ns);
    let time = match summary.user_ns + summary.system_ns {
        _ if summary.run.sampler() == Sampler::PerfData => {
            format!("{wall} from the first sample to the last")
        }
        0 => format!("{wall} wall time"),
        cpu_ns => format!("{} of CPU time in {wall} of wall time", duration(cpu_ns)),
    };
    format!("{time}; shares are of {}", measure(summary.primary_event))
}

fn count_text(count: &EventCount) -> String {
    match count.event.role() {
        _ if count.samples == 0 => String::new(),
        EventRole::Clock => duration(count.count as u64),
        _ => amount(count.count.round()),
    }
}

fn ratio_text(ratio: &EventRatio) -> String {
    ratio
        .value
        .map(|known| if ratio.is_share { percent(known.value) } else { format!("{:.2}", known.value) })
        .unwrap_or_default()
}

/// As many totals as fit, ratios first.
pub(super) fn totals_line(figures: &EventFigures, style: &Style) -> Option<String> {
    let named = || figures.counts.iter().filter(|count| !count.event.is_automatic && count.samples > 0);
    named().next().filter(|first| first.event.role() != EventRole::Clock || named().count() > 1)?;
    let ratios = figures.ratios.iter().filter(|ratio| ratio.value.is_some() && !ratio.name.contains('/'));
    let ratios = ratios.map(|ratio| format!("{} {}", ratio.name, ratio_text(ratio)));
    let parts =
        ratios.chain(named().map(|count| format!("{} {}", count_text(count), short_name(count.event))));
    parts.reduce(|line, part| {
        if width(&line) + 2 + width(&part) <= style.columns { format!("{line}, {part}") } else { line }
    })
}

pub(super) fn headline(overview: &Overview, style: &Style) -> Option<String> {
    totals_line(&overview.events.as_ref()?.totals, style)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Count(usize),
    Ratio(usize),
}

/// The columns that have something in them, and room.
pub(super) struct EventColumns {
    shown: Vec<(Column, String)>,
    left_out: usize,
}

impl EventColumns {
    pub fn fitting<'a>(rows: impl Iterator<Item = &'a EventFigures<'a>> + Clone, mut room: usize) -> Self {
        let first = rows.clone().next().cloned().unwrap_or_default();
        // A lone clock is the time column over again.
        let is_lone_clock = matches!(&first.counts[..], [only] if only.event.role() == EventRole::Clock);
        let counts =
            first.counts.iter().enumerate().filter(|(_, count)| !count.event.is_automatic && !is_lone_clock);
        let counts =
            counts.map(|(index, count)| (Column::Count(index), cut_end(&count.event.name, LONGEST_TITLE)));
        let (per_instruction, usual): (Vec<_>, Vec<_>) =
            first.ratios.iter().enumerate().partition(|(_, ratio)| ratio.name.contains('/'));
        let ratio = |(index, ratio): (usize, &EventRatio)| {
            (Column::Ratio(index), cut_start(&ratio.name.replace(" instructions", " insn"), LONGEST_TITLE))
        };
        let all = usual.into_iter().map(ratio).chain(counts).chain(per_instruction.into_iter().map(ratio));
        let filled = all.filter(|(column, _)| rows.clone().any(|row| !Self::cell(*column, row).is_empty()));
        let fits = |(_, title): &(Column, String)| {
            room.checked_sub(width(title).max(NARROWEST_COLUMN) + 2).map(|left| room = left).is_some()
        };
        let (mut shown, left_out): (Vec<_>, Vec<_>) = filled.partition(fits);
        shown.sort();
        Self { shown, left_out: left_out.len() }
    }

    fn cell(column: Column, row: &EventFigures) -> String {
        match column {
            Column::Count(index) => count_text(&row.counts[index]),
            Column::Ratio(index) => ratio_text(&row.ratios[index]),
        }
    }

    pub fn add_to<'a, R: Copy>(&self, grid: Grid<R>, figures: impl Fn(R) -> &'a EventFigures<'a>) -> Grid<R> {
        self.shown
            .iter()
            .fold(grid, |grid, (column, title)| grid.number(title, |row| Self::cell(*column, figures(row))))
    }

    pub fn left_out(&self, style: &Style) -> Option<String> {
        let text = format!("{} more columns of events need a wider terminal, or --json.", self.left_out);
        (self.left_out > 0).then(|| style.paint(Paint::Faint, &text))
    }
}

/// The functions that have the most of any event, if there is more than the one that ranks the report; or
/// else the top-down tree.
pub(super) fn function_section(overview: &Overview, limit: Option<usize>, style: &Style) -> Vec<String> {
    let is_other =
        |count: &EventCount| !count.event.is_automatic && Some(count.event) != overview.summary.primary_event;
    if !overview.events.iter().flat_map(|events| &events.totals.counts).any(is_other) {
        return super::topdown::counted_functions(overview, limit.unwrap_or(TOP_DOWN_ROWS), style);
    }
    let top_share =
        |figures: &EventFigures| figures.counts.iter().map(|count| count.share).fold(0.0, f64::max);
    let mut rows: Vec<_> =
        overview.functions.iter().filter(|row| top_share(&row.events) >= NOTABLE_SHARE).collect();
    rows.sort_by(|a, b| top_share(&b.events).total_cmp(&top_share(&a.events)));
    rows.truncate(limit.unwrap_or(SECTION_ROWS));
    let columns = EventColumns::fitting(
        rows.iter().map(|row| &row.events),
        style.columns.saturating_sub(FUNCTION_WIDTH),
    );
    rows.retain(|row| {
        columns.shown.iter().any(|(column, _)| !EventColumns::cell(*column, &row.events).is_empty())
    });
    columns.add_to(Grid::of(rows), |row| &row.events).function("function", |row| row.name).lines(style)
}

/// The events that get a column beside each instruction, by their position among the counts.
fn instruction_events<'a>(annotation: &'a Annotation) -> impl Iterator<Item = (usize, &'a Event)> {
    let others = annotation.events.counts.iter().enumerate().filter(|(_, count)| {
        count.samples > 0
            && Some(count.event) != annotation.primary_event
            && !(count.event.is_automatic && count.event.role() == EventRole::Other)
    });
    others.map(|(index, count)| (index, count.event)).take(INSTRUCTION_COLUMNS)
}

pub(super) fn instruction_legend(annotation: &Annotation) -> String {
    let others: Vec<_> = instruction_events(annotation).map(|(_, event)| printable(&event.name)).collect();
    let primary_event = measure(annotation.primary_event);
    if !others.is_empty() {
        format!("Shares are of this function's {primary_event}, {}.", others.join(", "))
    } else if annotation.primary_event.is_none_or(|primary_event| primary_event.role() == EventRole::Clock) {
        "Shares are of this function. A sample often lands just after the slow instruction.".into()
    } else {
        format!("Shares are of this function's {primary_event}.")
    }
}

pub(super) fn instruction_width(annotation: &Annotation) -> usize {
    instruction_events(annotation).count() * INSTRUCTION_CELL
}

pub(super) fn instruction_cells(annotation: &Annotation, instruction: &AnnotatedInstruction) -> String {
    let cell = |(index, _): (usize, &Event)| {
        let count = instruction.sampled.events.counts.get(index).filter(|count| count.samples > 0);
        format!("{:>INSTRUCTION_CELL$}", count.map(|count| percent(count.share)).unwrap_or_default())
    };
    instruction_events(annotation).map(cell).collect()
}

/// Its largest share of anything.
pub(super) fn top_share(instruction: &AnnotatedInstruction) -> f64 {
    instruction.sampled.events.counts.iter().map(|count| count.share).fold(instruction.share, f64::max)
}
