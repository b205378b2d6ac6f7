//! The tables and sentences of `whyslow bench`, which the terminal and Markdown lay out in their own ways.

use whyslow_analysis::format::bytes;
use whyslow_bench::{Comparison, Ending, Measure, Outcome, Problem, Run, Series, Step, Verdict};

use crate::calendar;

/// How a command is named in a sentence, by its position.
pub(crate) type Name<'a> = &'a dyn Fn(usize) -> String;

/// The last `texts` columns hold the user's own text, and the others figures.
pub(crate) struct Table {
    pub titles: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    pub texts: usize,
}

/// To three significant digits, or to the unit.
fn digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 12.0) as usize)
}

fn seconds(seconds: f64) -> String {
    if seconds >= 1.0 { format!("{} s", digits(seconds)) } else { format!("{:.1} ms", seconds * 1e3) }
}

fn figure(value: f64, measure: Option<&Measure>) -> String {
    measure.map_or_else(
        || seconds(value),
        |measure| format!("{} {}", digits(value), measure.unit).trim_end().into(),
    )
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share.abs() < 0.1), share * 100.0)
}

const FIGURES: [&str; 6] = ["metric", "time", "range", "CPU time", "peak memory", "runs"];

fn figures(series: &Series, measure: Option<&Measure>) -> Vec<String> {
    let (least, most) = series.range();
    vec![
        measure.map(|_| figure(series.median(Run::figure), measure)).unwrap_or_default(),
        seconds(series.median(|run| run.wall_s)),
        format!("{} to {}", figure(least, measure), figure(most, measure)),
        seconds(series.median(|run| run.user_s + run.system_s)),
        bytes(series.peak_memory_bytes() as f64),
        series.runs.len().to_string(),
    ]
}

pub(crate) fn table(outcome: &Outcome) -> Table {
    let row = |number: String, series: &Series, name: String| {
        let mut cells = [vec![number], figures(series, outcome.measure.as_ref()), vec![name]].concat();
        // The range follows what it is of.
        if outcome.measure.is_some() {
            cells.swap(2, 3);
        }
        cells
    };
    let saved = outcome.baseline.iter().map(|step| {
        row(
            "saved".into(),
            &step.series,
            format!("{} ({}, {})", step.series.command, step.name, calendar::date(step.saved_unix_s)),
        )
    });
    let run = (1..)
        .zip(&outcome.commands)
        .map(|(number, series)| row(format!("#{number}"), series, series.command.clone()));
    let mut titles = [&[""][..], &FIGURES, &["command"]].concat();
    if outcome.measure.is_some() {
        titles.swap(2, 3);
    }
    Table { titles, rows: saved.chain(run).collect(), texts: 1 }
}

/// Each step against the first and the previous one that measured the same thing.
pub(crate) fn history(steps: &[Step]) -> Table {
    let row = |(index, step): (usize, &Step)| {
        let alike = || steps[..index].iter().filter(|earlier| earlier.metric == step.metric);
        let against = |earlier: Option<&Step>| {
            let Some(earlier) = earlier else { return String::new() };
            let ratio = step.series.median(Run::figure) / earlier.series.median(Run::figure);
            let gain = if step.metric.as_ref().is_some_and(|metric| metric.higher_is_better) {
                ratio
            } else {
                1.0 / ratio
            };
            format!("{gain:.2}×{}", if earlier.machine.is_same(&step.machine) { "" } else { "*" })
        };
        let mut cells = vec![
            calendar::date(step.saved_unix_s),
            figure(step.series.median(Run::figure), step.metric.as_ref()),
        ];
        cells.extend([against(alike().next_back()), against(alike().next())]);
        cells.extend(figures(&step.series, None).drain(3..));
        [cells, vec![step.name.clone(), step.series.command.clone()]].concat()
    };
    let titles = [&["saved", "median", "gain", "in all"][..], &FIGURES[3..], &["step", "command"]].concat();
    Table { titles, rows: steps.iter().enumerate().map(row).collect(), texts: 2 }
}

pub(crate) fn history_note(steps: &[Step]) -> Option<&'static str> {
    steps
        .iter()
        .any(|step| !step.machine.is_same(&steps[0].machine))
        .then_some("A star marks a gain over a step from another machine.")
}

pub(crate) fn verdict(outcome: &Outcome, comparison: &Comparison, name: Name) -> String {
    let (subject, ratio) = (name(comparison.command), comparison.ratio);
    let other = if outcome.baseline.is_some() { "the baseline".into() } else { name(0) };
    if !ratio.high.is_finite() {
        return format!(
            "Inconclusive: one run of {subject} against {other} cannot tell a difference from noise."
        );
    }
    let places = if ratio.high - ratio.low < 0.1 { 3 } else { 2 };
    let span = |[value, low, high]: [f64; 3]| {
        (format!("{value:.places$}×"), format!("({low:.places$} to {high:.places$})"))
    };
    let plain = [ratio.value, ratio.low, ratio.high];
    let word = match (comparison.verdict, &outcome.measure) {
        (Verdict::NoDifference | Verdict::Inconclusive, _) => {
            let (value, range) = span(plain);
            let title =
                if comparison.verdict == Verdict::Inconclusive { "Inconclusive" } else { "No difference" };
            return format!("{title}: {subject} is {value} {other} {range}. {}", reach(outcome, comparison));
        }
        (Verdict::Faster, None) => "faster",
        (Verdict::Slower, None) => "slower",
        (Verdict::Faster, Some(_)) => "better",
        (Verdict::Slower, Some(_)) => "worse",
    };
    let (value, range) =
        span(if ratio.value < 1.0 { [ratio.value, ratio.high, ratio.low].map(f64::recip) } else { plain });
    let gate = outcome.rules.gate.filter(|_| comparison.trips_gate);
    let gate = gate.map(|gate| format!(" That is over the limit of {}.", percent(gate))).unwrap_or_default();
    format!("{subject} is {value} {word} than {other} {range}.{gate}")
}

/// What a comparison that found no change does or does not rule out.
fn reach(outcome: &Outcome, comparison: &Comparison) -> String {
    let (rules, has_baseline) = (&outcome.rules, outcome.baseline.is_some());
    let asked = rules.asked_change(has_baseline);
    let change = format!("A {} of {}", if rules.gate.is_some() { "loss" } else { "change" }, percent(asked));
    match comparison.verdict {
        Verdict::Inconclusive
            if has_baseline && (asked <= rules.drift || outcome.ending == Ending::Clear) =>
        {
            format!("{change} is not ruled out; lower --drift, or compare with the old program directly.")
        }
        Verdict::Inconclusive if rules.rounds.is_some() => {
            format!("{change} is not ruled out; raise --runs.")
        }
        Verdict::Inconclusive => format!("{change} is not ruled out; raise --time-limit."),
        _ if rules.gate.is_some() => format!("{change} is ruled out."),
        _ => format!("A change of {} would have been seen.", percent(comparison.detectable)),
    }
}

/// How the figures were got.
pub(crate) fn method(outcome: &Outcome) -> String {
    let ending = match outcome.ending {
        Ending::Clear if outcome.is_inconclusive() => " Stopped since more runs would not help.",
        Ending::Clear => " Stopped once the answer was clear.",
        Ending::TimeLimit => " Stopped at the time limit.",
        Ending::Interrupted => " Interrupted.",
        Ending::Rounds => "",
    };
    let confidence = match (outcome.comparisons.is_empty(), &outcome.baseline) {
        (true, _) => String::new(),
        (false, baseline) => {
            let drift = baseline
                .as_ref()
                .map(|_| format!(", allowing {} for drift since the baseline", percent(outcome.rules.drift)));
            format!(
                "; {}% intervals{}",
                (1e6 * (1.0 - outcome.rules.level)).round() / 1e4,
                drift.unwrap_or_default()
            )
        }
    };
    let direction = match &outcome.measure {
        Some(measure) if measure.higher_is_better => " Higher is better.",
        Some(_) => " Lower is better, unless you say --higher-is-better.",
        None => "",
    };
    format!("Medians{confidence}.{ending}{direction}")
}

pub(crate) fn problem(problem: &Problem, name: Name) -> String {
    match problem.command {
        Some(index) => format!("{} {}", name(index), problem.symptom),
        None => problem.symptom.to_string(),
    }
}
