//! `whyslow diff` as text. Its sentences and tables are also those of the page and of Markdown.

use whyslow_analysis::diff::{
    Basis, Diff, Factor, NodeShift, Part, RUN_NOISE, Trend, Unit, UnitKind, Verdict,
};
use whyslow_analysis::format::{self, amount, whole_percent};
use whyslow_analysis::{Finding, Node};

use super::Style;
use super::grid::{Cells, Grid};
use super::overview::{join, notes};
use super::text::{Paint, at_least, cut_end, printable, wrap};

/// A part that is within noise is shown if it is this share of the longer time.
const NOTABLE_SHARE: f64 = 0.02;

/// `limit` is the most functions to show.
pub fn diff(diff: &Diff, limit: usize, style: &Style) -> String {
    let table = |cells: Cells| cells.lines(style);
    let mut changed = table(functions(diff, limit));
    changed.extend(unlisted_functions(diff, limit).map(|line| style.paint(Paint::Faint, &line)));
    join([
        header(diff, style),
        table(units(diff)),
        table(parts(diff)),
        changed,
        stalls(diff).map(table).unwrap_or_default(),
        findings(diff).map(table).unwrap_or_default(),
        notes(&warnings(diff), style),
    ])
}

/// Shows a name from a profile inside a sentence.
type Quote = fn(&str) -> String;

pub(crate) fn warnings(diff: &Diff) -> Vec<String> {
    let topdown = diff.topdown.as_ref().err().map(|why| format!("Top-down is not compared: {why}."));
    diff.warnings.iter().cloned().chain(topdown).collect()
}

fn duration(ns: f64) -> String {
    if ns < 5e4 { "0".into() } else { format::duration(ns as u64) }
}

fn signed(ns: f64) -> String {
    format!(
        "{}{}",
        if ns.abs() < 5e4 {
            ""
        } else if ns < 0.0 {
            "-"
        } else {
            "+"
        },
        duration(ns.abs())
    )
}

fn paint(change_ns: f64, is_clear: bool) -> Paint {
    match (is_clear, change_ns < 0.0) {
        (false, _) => Paint::Plain,
        (true, true) => Paint::Good,
        (true, false) => Paint::Hot,
    }
}

fn unit_words(unit: &Unit, quote: Quote) -> String {
    let kind = if unit.kind == UnitKind::Region { "instance" } else { unit.kind.key() };
    format!("{kind} of {}", quote(unit.name))
}

/// That the runs did different amounts, if they did.
fn amounts(diff: &Diff, quote: Quote) -> Option<String> {
    let counts = |unit: &Unit| unit.counts.map(amount).join(" → ");
    Some(match (&diff.units[..], diff.basis) {
        ([], _) => return None,
        ([unit], Basis::Work) => format!(
            "The runs did different amounts ({}), so the first's times are scaled to the second's.",
            counts(unit)
        ),
        (_, Basis::Work) => {
            "The runs did different amounts, so the first's times are scaled to the second's.".into()
        }
        ([unit, ..], _) => format!(
            "The runs made different numbers of calls to {} ({}), at {} each. If the program sets its own amount of work, that is the figure to go by.",
            quote(unit.name),
            counts(unit),
            unit.each_ns().map(format::time).join(" → ")
        ),
    })
}

pub(crate) fn units(diff: &Diff) -> Cells {
    let is_clear =
        |unit: &Unit| (unit.each_ns()[1] / unit.each_ns()[0]).ln().abs() > unit.error.max(RUN_NOISE).ln_1p();
    Grid::of(diff.units.iter().filter(|_| diff.units.len() > 1))
        .number("before", |unit| format::time(unit.each_ns()[0]))
        .number("after", |unit| format::time(unit.each_ns()[1]))
        .number("count", |unit| unit.counts.map(amount).join(" → "))
        .text("for each", |unit| unit_words(unit, printable))
        .text("", |unit| if is_clear(unit) { "" } else { "within noise" })
        .paint(|unit| paint(unit.each_ns()[1] - unit.each_ns()[0], is_clear(unit)))
        .cells()
}

/// The verdict, in one sentence.
pub(crate) fn headline(diff: &Diff, quote: Quote) -> String {
    let [before, after] = diff.time_ns;
    let factor = before.max(after) / before.min(after).max(1.0);
    let (what, [less, more]) = match diff.basis {
        Basis::WallTime => ("wall time", ["faster", "slower"]),
        Basis::CpuTime => ("CPU time", ["less CPU", "more CPU"]),
        Basis::Work => ("time for the second run's amount of work", ["faster", "slower"]),
    };
    let times = match &diff.units[..] {
        [unit] if diff.basis == Basis::Work => {
            format!("{} for each {}", unit.each_ns().map(format::time).join(" → "), unit_words(unit, quote))
        }
        _ => format!("{} → {} of {what}", duration(before), duration(after)),
    };
    match diff.verdict {
        Verdict::Unknown => "Not comparable: a benchmark harness chose how much each run did, and its iterations could not be counted. Compare the harness's own figures, or mark one iteration as a region.".into(),
        Verdict::Faster => format!("{factor:.2}× {less}: {times}."),
        Verdict::Slower => format!("{factor:.2}× {more}: {times}."),
        Verdict::NoDifference => format!(
            "No clear change: {times}. Single runs differ by {:.0}%; `whyslow bench` can see less.",
            RUN_NOISE * 100.0
        ),
    }
}

/// What drove the verdict, in sentences.
pub(crate) fn reasons(diff: &Diff, quote: Quote) -> Vec<String> {
    if diff.verdict == Verdict::Unknown {
        return Vec::new();
    }
    let change_ns = diff.time_ns[1] - diff.time_ns[0];
    let mut clear: Vec<_> = diff.parts.iter().filter(|part| part.is_beyond_noise).collect();
    clear.retain(|part| {
        diff.verdict != Verdict::NoDifference && part.change_ns.abs() >= 0.2 * change_ns.abs()
    });
    clear.sort_by(|a, b| b.change_ns.abs().total_cmp(&a.change_ns.abs()));
    let list = |is_with: bool| {
        let chosen = clear.iter().filter(|part| (part.change_ns * change_ns > 0.0) == is_with);
        Some(chosen.map(|part| phrase(part)).collect::<Vec<_>>().join(" and "))
            .filter(|list| !list.is_empty())
    };
    let despite = list(false).map(|list| format!(", despite {list}")).unwrap_or_default();
    let mut sentences = Vec::from_iter(list(true).map(|list| format!("It comes from {list}{despite}.")));
    let nodes = diff.topdown.as_ref().map_or(&[][..], |shift| &shift.nodes);
    let has_children = nodes.iter().any(|shift| shift.node == Node::Memory);
    let stall = |shift: &NodeShift| {
        let subject = match shift.node {
            Node::Frontend => "Front-end stalls",
            Node::BadSpeculation => "Mispredicted branches",
            Node::Backend if !has_children => "Back-end stalls",
            Node::Memory => "Memory stalls",
            Node::Core => "Waits for arithmetic",
            _ => return None,
        };
        (shift.trend != Trend::Steady).then(|| format!("{subject} {}.", shift.trend.word()))
    };
    sentences.extend(nodes.iter().filter_map(stall).chain(amounts(diff, quote)));
    sentences
}

fn phrase(part: &Part) -> &'static str {
    let [gain, loss] = match part.factor {
        Factor::Instructions => ["fewer instructions", "more instructions"],
        Factor::Ipc => ["better IPC", "worse IPC"],
        Factor::Clock => ["a faster clock", "a slower clock"],
        Factor::UserCode => ["less time in user code", "more time in user code"],
        Factor::Kernel => ["less time in the kernel", "more time in the kernel"],
        Factor::Parallelism => ["more cores in use", "fewer cores in use"],
        Factor::Waiting => ["less waiting", "more waiting"],
    };
    if part.change_ns < 0.0 { gain } else { loss }
}

fn header(diff: &Diff, style: &Style) -> Vec<String> {
    let side = |(name, side): (&str, &whyslow_analysis::Overview)| {
        let command = Some(side.summary.run.command.join(" ")).filter(|command| !command.is_empty());
        let subject = printable(command.as_deref().unwrap_or("the whole system"));
        format!("{} {}", style.paint(Paint::Faint, name), cut_end(&subject, style.columns - name.len() - 1))
    };
    let sides = ["before", "after "].into_iter().zip(&diff.sides).map(side);
    sides
        .chain(style.paragraph(Paint::Strong, &headline(diff, printable)))
        .chain(wrap(&reasons(diff, printable).join(" "), style.columns))
        .collect()
}

pub(crate) fn parts(diff: &Diff) -> Cells {
    let notable_ns = NOTABLE_SHARE * diff.time_ns[0].max(diff.time_ns[1]);
    let is_shown = |part: &&Part| {
        let is_optional = matches!(part.factor, Factor::Clock | Factor::Kernel | Factor::Parallelism);
        !is_optional || part.change_ns.abs() >= notable_ns
    };
    let name_and_value = |part: &Part, side: usize| {
        let value = part.values[side];
        match part.factor {
            Factor::Instructions => ("instructions", amount(value)),
            Factor::Ipc => ("IPC", format!("{value:.2}")),
            Factor::Clock => ("clock", format!("{:.2} GHz", value / 1e9)),
            Factor::UserCode => ("user code", duration(value)),
            Factor::Kernel => ("kernel", duration(value)),
            Factor::Parallelism => ("cores in use", format!("{value:.1}")),
            Factor::Waiting => ("waiting", duration(value)),
        }
    };
    Grid::of(diff.parts.iter().filter(is_shown))
        .number("change", |part| signed(part.change_ns))
        .number("before", |part| name_and_value(part, 0).1)
        .number("after", |part| name_and_value(part, 1).1)
        .text("from", |part| name_and_value(part, 0).0)
        .text("", |part| if part.is_beyond_noise { "" } else { "within noise" })
        .paint(|part| paint(part.change_ns, part.is_beyond_noise))
        .cells()
}

pub(crate) fn functions(diff: &Diff, limit: usize) -> Cells {
    Grid::of(diff.changed().take(limit))
        .number("change", |row| signed(row.after_ns - row.before_ns))
        .number("before", |row| duration(row.before_ns))
        .number("after", |row| duration(row.after_ns))
        .number("calls", |row| Some(row.calls?.map(|count| at_least(count, row.may_miss_calls)).join(" → ")))
        .function("function", |row| &*row.name)
        .text("module", |row| row.module)
        .paint(|row| paint(row.after_ns - row.before_ns, true))
        .cells()
}

pub(crate) fn unlisted_functions(diff: &Diff, limit: usize) -> Option<String> {
    match diff.changed().count() {
        0 => Some("No function's own time changed beyond noise.".into()),
        count => (count > limit).then(|| format!("({} more: --limit)", count - limit)),
    }
}

pub(crate) fn stalls(diff: &Diff) -> Option<Cells> {
    let topdown = diff.topdown.as_ref().ok()?;
    let side = |shift: &NodeShift, side: usize| {
        format!("{} {:3.0}%", duration(shift.ns[side]), shift.shares[side] * 100.0)
    };
    let title = format!("top-down ({})", topdown.source.key());
    let grid = Grid::of(
        topdown.nodes.iter().filter(|shift| shift.shares.iter().any(|share| *share >= NOTABLE_SHARE)),
    )
    .number("change", |shift| signed(shift.ns[1] - shift.ns[0]))
    .number("before", |shift| side(shift, 0))
    .number("after", |shift| side(shift, 1))
    .text(&title, |shift| "  ".repeat(shift.node.level() - 1) + shift.node.name())
    .text("", |shift| (shift.trend != Trend::Steady).then(|| shift.trend.word()))
    .paint(|shift| paint(shift.ns[1] - shift.ns[0], shift.trend != Trend::Steady));
    Some(grid.cells())
}

pub(crate) fn findings(diff: &Diff) -> Option<Cells> {
    let changes = diff.findings.as_ref()?;
    let lists: [(_, _, &[Finding]); 3] = [
        ("went", Paint::Good, &changes.went),
        ("came", Paint::Hot, &changes.came),
        ("stayed", Paint::Plain, &changes.stayed),
    ];
    let grid = Grid::of(
        lists
            .into_iter()
            .flat_map(|(word, paint, list)| list.iter().map(move |finding| (word, paint, finding))),
    )
    .text("finding", |(word, ..)| word)
    .text("cause", |(.., finding)| finding.cause.id())
    .number("time", |(.., finding)| whole_percent(finding.time_share))
    .place("function", |(.., finding)| finding.place.as_ref())
    .paint(|(_, paint, _)| paint);
    Some(grid.cells())
}
