//! `whyslow diff` as text.

use whyslow_analysis::diff::{Basis, Diff, Factor, NodeShift, Part, RUN_NOISE, Trend, Verdict};
use whyslow_analysis::format::{self, amount, whole_percent};
use whyslow_analysis::{Finding, Node};

use super::Style;
use super::grid::{Grid, Kind};
use super::overview::{join, notes};
use super::text::{self, Paint, cut_end, printable, wrap};

/// A part that is within noise is shown if it is this share of the longer time.
const NOTABLE_SHARE: f64 = 0.02;

/// `limit` is the most functions to show.
pub fn diff(diff: &Diff, limit: usize, style: &Style) -> String {
    let mut warnings = diff.warnings.clone();
    warnings.extend(diff.topdown.as_ref().err().map(|why| format!("Top-down is not compared: {why}.")));
    join([
        header(diff, style),
        parts(diff, style),
        functions(diff, limit, style),
        stalls(diff, style),
        findings(diff, style),
        notes(&warnings, style),
    ])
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

/// The verdict, in one sentence.
pub fn diff_headline(diff: &Diff) -> String {
    let [before, after] = diff.time_ns;
    let factor = before.max(after) / before.min(after).max(1.0);
    let (what, [less, more]) = match diff.basis {
        Basis::WallTime => ("wall time", ["faster", "slower"]),
        Basis::CpuTime => ("CPU time", ["less CPU", "more CPU"]),
    };
    let times = format!("{} → {} of {what}", duration(before), duration(after));
    match diff.verdict {
        Verdict::Faster => format!("{factor:.2}× {less}: {times}."),
        Verdict::Slower => format!("{factor:.2}× {more}: {times}."),
        Verdict::NoDifference => format!(
            "No clear change: {times}. Single runs differ by {:.0}%; `whyslow bench` can see less.",
            RUN_NOISE * 100.0
        ),
    }
}

/// What drove the verdict, in sentences.
pub fn diff_reasons(diff: &Diff) -> Vec<String> {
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
    sentences.extend(nodes.iter().filter_map(stall));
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
    let headline = wrap(&diff_headline(diff), style.columns);
    let sides = ["before", "after "].into_iter().zip(&diff.sides).map(side);
    sides
        .chain(headline.iter().map(|line| style.paint(Paint::Strong, line)))
        .chain(wrap(&diff_reasons(diff).join(" "), style.columns))
        .collect()
}

fn grid(subject: (&str, Kind), remark: &str) -> Grid {
    let numbers = ["change", "before", "after"].map(|title| (title, Kind::Number));
    Grid::new(numbers.into_iter().chain([subject, (remark, Kind::Text)]))
}

fn parts(diff: &Diff, style: &Style) -> Vec<String> {
    let mut grid = grid(("from", Kind::Text), "");
    let notable_ns = NOTABLE_SHARE * diff.time_ns[0].max(diff.time_ns[1]);
    for part in &diff.parts {
        let (name, show): (_, fn(f64) -> String) = match part.factor {
            Factor::Instructions => ("instructions", amount),
            Factor::Ipc => ("IPC", |ipc| format!("{ipc:.2}")),
            Factor::Clock => ("clock", |hz| format!("{:.2} GHz", hz / 1e9)),
            Factor::UserCode => ("user code", duration),
            Factor::Kernel => ("kernel", duration),
            Factor::Parallelism => ("cores in use", |cores| format!("{cores:.1}")),
            Factor::Waiting => ("waiting", duration),
        };
        let is_optional = matches!(part.factor, Factor::Clock | Factor::Kernel | Factor::Parallelism);
        if !is_optional || part.change_ns.abs() >= notable_ns {
            let remark = if part.is_beyond_noise { "" } else { "within noise" };
            let cells = [
                signed(part.change_ns),
                show(part.values[0]),
                show(part.values[1]),
                name.into(),
                remark.into(),
            ];
            grid.row(paint(part.change_ns, part.is_beyond_noise), cells);
        }
    }
    grid.lines(style)
}

fn functions(diff: &Diff, limit: usize, style: &Style) -> Vec<String> {
    let numbers = ["change", "before", "after", "calls"].map(|title| (title, Kind::Number));
    let mut grid =
        Grid::new(numbers.into_iter().chain([("function", Kind::Function), ("module", Kind::Text)]));
    for row in diff.changed().take(limit) {
        let change_ns = row.after_ns - row.before_ns;
        let count =
            |calls: u64| format!("{}{}", if row.may_miss_calls { "≥" } else { "" }, format::count(calls));
        let calls = row.calls.map(|calls| calls.map(count).join(" → ")).unwrap_or_default();
        let times = [signed(change_ns), duration(row.before_ns), duration(row.after_ns), calls];
        grid.row(paint(change_ns, true), times.into_iter().chain([row.name.to_string(), row.module.into()]));
    }
    let mut lines = grid.lines(style);
    match diff.changed().count() {
        0 => lines.push("No function's own time changed beyond noise.".into()),
        count if count > limit => {
            lines.push(style.paint(Paint::Faint, &format!("({} more: --limit)", count - limit)))
        }
        _ => {}
    }
    lines
}

fn stalls(diff: &Diff, style: &Style) -> Vec<String> {
    let Ok(topdown) = &diff.topdown else { return Vec::new() };
    let mut grid = grid((&format!("top-down ({})", topdown.source.key()), Kind::Text), "");
    for shift in topdown.nodes.iter().filter(|shift| shift.shares.iter().any(|share| *share >= NOTABLE_SHARE))
    {
        let (change_ns, is_clear) = (shift.ns[1] - shift.ns[0], shift.trend != Trend::Steady);
        let [before, after] =
            [0, 1].map(|side| format!("{} {:3.0}%", duration(shift.ns[side]), shift.shares[side] * 100.0));
        let name = "  ".repeat(shift.node.level() - 1) + shift.node.name();
        let trend = if is_clear { shift.trend.word() } else { "" };
        grid.row(paint(change_ns, is_clear), [signed(change_ns), before, after, name, trend.into()]);
    }
    grid.lines(style)
}

fn findings(diff: &Diff, style: &Style) -> Vec<String> {
    let Some(changes) = &diff.findings else { return Vec::new() };
    let mut grid = Grid::new([
        ("finding", Kind::Text),
        ("cause", Kind::Text),
        ("time", Kind::Number),
        ("function", Kind::Function),
        ("line", Kind::Path),
    ]);
    let lists: [(_, _, &[Finding]); 3] = [
        ("went", Paint::Good, &changes.went),
        ("came", Paint::Hot, &changes.came),
        ("stayed", Paint::Plain, &changes.stayed),
    ];
    for (word, paint, list) in lists {
        for finding in list {
            let cells = [word.into(), finding.cause.id().into(), whole_percent(finding.time_share)];
            grid.row(paint, cells.into_iter().chain(text::place(finding.place.as_ref())));
        }
    }
    grid.lines(style)
}
