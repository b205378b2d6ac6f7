//! `whyslow bench` as text.

use whyslow_bench::{Outcome, Step, Verdict};

use super::Style;
use super::grid::{Grid, Kind};
use super::overview::{join, notes};
use super::text::Paint;
use crate::bench_words::{self as words, Table};

/// `why` has a rendered diff for each comparison, or nothing.
pub fn bench(outcome: &Outcome, why: &[String], style: &Style) -> String {
    let name = |index: usize| format!("#{}", index + 1);
    let verdicts = outcome.comparisons.iter().flat_map(|comparison| {
        let paint = match comparison.verdict {
            Verdict::Faster => Paint::Good,
            Verdict::Slower => Paint::Hot,
            Verdict::NoDifference | Verdict::Inconclusive => Paint::Strong,
        };
        style.paragraph(paint, &words::verdict(outcome, comparison, &name))
    });
    let verdicts = verdicts.chain(style.paragraph(Paint::Faint, &words::method(outcome))).collect();
    let problems: Vec<_> = outcome.problems.iter().map(|problem| words::problem(problem, &name)).collect();
    let diffs = outcome.comparisons.iter().zip(why).map(|(comparison, diff)| {
        let title = format!("Why {} differs, from one profile of each:", name(comparison.command));
        vec![style.paint(Paint::Strong, &title), diff.trim_end().to_owned()]
    });
    join([table(words::table(outcome), style), verdicts, notes(&problems, style)].into_iter().chain(diffs))
}

pub fn history(steps: &[Step], style: &Style) -> String {
    join([table(words::history(steps), style), Vec::from_iter(words::history_note(steps).map(String::from))])
}

fn table(Table { titles, rows, texts }: Table, style: &Style) -> Vec<String> {
    let kind = |index: usize| if index + texts >= titles.len() { Kind::Text } else { Kind::Number };
    let mut grid = Grid::of(&rows);
    for (index, title) in titles.iter().enumerate() {
        grid = grid.column(title, kind(index), |cells| &*cells[index]);
    }
    grid.lines(style)
}
