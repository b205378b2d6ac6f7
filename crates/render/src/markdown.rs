//! `whyslow bench` and `whyslow diff` as GitHub's Markdown, for a pull request. Users' text appears only as code.

use whyslow_analysis::diff::{Diff, Verdict};
use whyslow_bench::{Outcome, Step, Symptom};

use crate::bench_words::{self as words, Table};
use crate::brief::abridged;
use crate::terminal::{self, Cells, Style, diff as sections, printable};

const PLAIN: Style = Style { columns: 100, colour: false };
const CELL_COLUMNS: usize = 80;
const COMMAND_BYTES: usize = 300;
const EXPLAINED_FINDINGS: usize = 3;

/// `why` has a diff in Markdown for each comparison, or nothing.
pub fn bench(outcome: &Outcome, why: &[String]) -> String {
    let name = |index: usize| code(&outcome.commands[index].command);
    let mut table = words::table(outcome);
    // GitHub would link `#1` to an issue.
    table.rows.iter_mut().for_each(|cells| cells[0].retain(|character| character != '#'));
    let mut blocks = Vec::from_iter(
        outcome
            .comparisons
            .iter()
            .map(|comparison| format!("**{}**", words::verdict(outcome, comparison, &name))),
    );
    blocks.extend([self::table(&table), words::method(outcome)]);
    for problem in &outcome.problems {
        let sentence = match &problem.symptom {
            Symptom::OtherMachine(machine) => {
                problem.symptom.to_string().replace(&machine.to_string(), &code(&machine.to_string()))
            }
            _ => words::problem(problem, &name),
        };
        blocks.push(format!("> Note: {sentence}"));
    }
    for (comparison, diff) in outcome.comparisons.iter().zip(why) {
        let command = name(comparison.command);
        blocks.push(format!("#### Why {command} differs, from one profile of each\n\n{}", diff.trim_end()));
    }
    blocks.join("\n\n") + "\n"
}

/// `limit` is the most functions to show.
pub fn diff(diff: &Diff, limit: usize) -> String {
    let [before, after] = diff
        .sides
        .each_ref()
        .map(|side| code(&abridged(&terminal::subject(side.summary.run), COMMAND_BYTES)));
    let mut blocks = vec![
        format!("**{}**", sections::headline(diff, code)),
        sections::reasons(diff, code).join(" "),
        format!("Before: {before}. After: {after}."),
    ];
    let (title, findings) = match (diff.verdict, &diff.findings) {
        (Verdict::Faster, Some(changes)) => ("Findings that went, as they were before:", &changes.went[..]),
        (_, Some(changes)) if !changes.came.is_empty() => ("New findings:", &changes.came[..]),
        (Verdict::Slower, _) => {
            ("Findings afterwards:", diff.sides[1].findings.list.as_deref().unwrap_or_default())
        }
        _ => ("", &[][..]),
    };
    let explained =
        (1..).zip(findings.iter().filter(|finding| !finding.is_about_machine())).take(EXPLAINED_FINDINGS);
    let lines = Vec::from_iter(explained.map(|(rank, finding)| terminal::finding(rank, finding, &PLAIN)));
    blocks.extend(verbatim(title, &lines.join(&String::new())));
    blocks.extend(
        grid(sections::functions(diff, limit)).into_iter().chain(sections::unlisted_functions(diff, limit)),
    );
    let details = [
        Some(sections::units(diff)),
        Some(sections::parts(diff)),
        sections::stalls(diff),
        sections::findings(diff),
    ];
    blocks.push("<details><summary>The change by factor, top-down node and finding</summary>".into());
    blocks.extend(details.into_iter().flatten().filter_map(grid).chain(["</details>".into()]));
    blocks.extend(verbatim(
        "Notes:",
        &Vec::from_iter(sections::warnings(diff).iter().map(|note| printable(note))),
    ));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// For sentences that have names in them at unknown places.
fn verbatim(title: &str, lines: &[String]) -> Option<String> {
    let text = lines.join("\n");
    let fence = fence(&text, 3);
    (!lines.is_empty()).then(|| format!("{title}\n\n{fence}text\n{text}\n{fence}"))
}

fn grid(cells: Cells) -> Option<String> {
    let texts = cells.texts(CELL_COLUMNS);
    let (titles, rows) = texts.split_first().filter(|(_, rows)| !rows.is_empty())?;
    Some(columns(&Vec::from_iter(titles.iter().map(String::as_str)), rows, |column| !cells.is_number(column)))
}

pub fn history(steps: &[Step]) -> String {
    let blocks = [Some(table(&words::history(steps))), words::history_note(steps).map(String::from)];
    Vec::from_iter(blocks.into_iter().flatten()).join("\n\n") + "\n"
}

/// More backticks than any run of them in `text`.
fn fence(text: &str, fewest: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(fewest.max(longest + 1))
}

fn code(text: &str) -> String {
    // Two backticks with nothing between them would open a span that ends in some later text.
    if text.is_empty() {
        return String::new();
    }
    let (fence, padding) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

fn table(Table { titles, rows, texts }: &Table) -> String {
    columns(titles, rows, |column| column + texts >= titles.len())
}

fn columns(titles: &[&str], rows: &[Vec<String>], is_text: impl Fn(usize) -> bool) -> String {
    let line = |cell: &dyn Fn(usize) -> String| {
        let shown = (0..titles.len()).filter(|column| rows.iter().any(|cells| !cells[*column].is_empty()));
        format!("| {} |", Vec::from_iter(shown.map(cell)).join(" | "))
    };
    let mut lines = vec![
        line(&|column| titles[column].into()),
        line(&|column| if is_text(column) { "---" } else { "---:" }.into()),
    ];
    for cells in rows {
        lines.push(line(&|column| {
            if is_text(column) {
                code(&cells[column]).replace('|', "\\|")
            } else {
                printable(&cells[column]).replace('*', "\\*")
            }
        }));
    }
    lines.join("\n")
}

#[test]
fn a_command_stays_text() {
    let rows = vec![vec!["1".into(), String::new(), "a | b `c`\n<img>".into()]];
    assert_eq!(
        table(&Table { titles: vec!["runs", "unused", "command"], rows, texts: 1 }),
        "| runs | command |\n| ---: | --- |\n| 1 | `` a \\| b `c`\u{fffd}<img> `` |"
    );
}
