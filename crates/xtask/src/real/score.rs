//! Judges the first findings of a pair's reports against its labels.

use std::path::Path;

use serde_json::Value;

use super::pair::Pair;
use crate::gains::Promise;
use crate::scoreboard::{Scoreboard, at_least, percent};
use crate::steadiness::Steadiness;

/// The first finding of one run.
struct First {
    /// "none" if there was no finding.
    cause: String,
    place: String,
    has_cause: bool,
    has_line: bool,
}

pub struct Score {
    runs: Vec<First>,
    steadiness: Steadiness,
    gain: f64,
    promise: Promise,
}

impl First {
    fn new(pair: &Pair, report: &Value) -> Self {
        let finding = &report["findings"][0];
        let place = if finding["innermost"].is_object() { &finding["innermost"] } else { finding };
        let cause = finding["cause"].as_str().unwrap_or("none").to_owned();
        let line = place["file"].as_str().zip(place["line"].as_u64());
        let name = |file| Path::new(file).file_name().unwrap_or_default().display();
        Self {
            place: line.map(|(file, line)| format!(" at {}:{line}", name(file))).unwrap_or_default(),
            has_cause: pair.causes.contains(&cause),
            has_line: line.is_some_and(|(file, line)| pair.has_line(file, line)),
            cause,
        }
    }
}

pub fn print_heading() {
    println!(
        "{:32}{:>6}{:>6}{:>10}{:>13}{:>6}{:>7}  usual first finding",
        "pair", "cause", "line", "measured", "promised", "kept", "moves"
    );
}

impl Score {
    pub fn new(pair: &Pair, gain: f64, reports: &[Value]) -> Self {
        let firsts = Vec::from_iter(reports.iter().map(|report| &report["findings"][0]));
        let (steadiness, promise) = (Steadiness::new(&firsts), Promise::new(firsts.iter().copied(), gain));
        Self {
            runs: reports.iter().map(|report| First::new(pair, report)).collect(),
            steadiness,
            gain,
            promise,
        }
    }

    pub fn print(&self, pair: &Pair) {
        let Steadiness { usual, kept, moves } = self.steadiness;
        let usual = &self.runs[usual];
        let wanted =
            if usual.has_cause { String::new() } else { format!("; wanted {}", pair.causes.join(" or ")) };
        println!(
            "{:32}{:5.0}%{:5.0}%{:10.2}{:>13}{kept:5.0}%{moves:7.0}  {}{}{wanted}",
            pair.name,
            percent(&self.runs, |run| run.has_cause),
            percent(&self.runs, |run| run.has_line),
            self.gain,
            self.promise.words(),
            usual.cause,
            usual.place
        );
    }
}

pub fn check_totals(scores: &[Score], board: &mut Scoreboard) {
    let runs = || scores.iter().flat_map(|score| &score.runs);
    let mut check = |what, percent, least| board.check(what, &[percent], at_least(least));
    check("first finding has a right cause, % of runs", percent(runs(), |run| run.has_cause), 85.0);
    check(
        "and a right line, % of those",
        percent(runs().filter(|run| run.has_cause), |run| run.has_line),
        85.0,
    );
    Promise::check(&Vec::from_iter(scores.iter().map(|score| score.promise)), board);
    Steadiness::check(&Vec::from_iter(scores.iter().map(|score| score.steadiness)), board);
}
