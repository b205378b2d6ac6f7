//! `whyslow bench` as GitHub's Markdown, for a pull request. Users' text appears only as code.

use whyslow_bench::{Outcome, Step, Symptom};

use crate::bench_words::{self as words, Table};
use crate::terminal::printable;

/// `why` has a diff in plain text for each comparison, or nothing.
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
        let (command, fence) = (name(comparison.command), fence(diff, 3));
        blocks.push(format!("Why {command} differs, from one profile of each:\n\n{fence}\n{diff}{fence}"));
    }
    blocks.join("\n\n") + "\n"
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
    let (fence, padding) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

fn table(Table { titles, rows, texts }: &Table) -> String {
    let is_text = |column: usize| column + texts >= titles.len();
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
