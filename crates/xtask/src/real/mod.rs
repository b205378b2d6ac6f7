//! Findings on published fixes: the slow and the fast release of a package. suites/real/README.md has the method.

mod build;
mod download;
mod pair;
mod score;
mod timing;

use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_least};
use pair::Pair;
use score::Score;
use timing::Timing;

/// A fix that gains less than this is lost in the noise, and so is no ground truth.
const LEAST_GAIN: f64 = 1.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Open,
    HeldOut,
}

/// Builds and times the pairs with these names, or all. It never runs whyslow, so it may see the held-out ones.
pub fn times(workshop: &Workshop, names: &[String], board: &mut Scoreboard) {
    let mut pairs = pair::all();
    for name in names {
        assert!(pairs.iter().any(|pair| pair.name == *name), "suites/real has no {name}");
    }
    pairs.retain(|pair| names.is_empty() || names.contains(&pair.name));
    println!("{:32}{:10}{:>8}{:>8}{:>9}", "pair", "part", "slow, s", "fast, s", "gain");
    let gains = pairs.iter().map(|pair| {
        let Timing { slow_s, fast_s, gain } = timing::compare(workshop, pair);
        let part = if pair.part() == Part::Open { "open" } else { "held out" };
        println!("{:32}{part:10}{slow_s:8.2}{fast_s:8.3}{gain:9.2}", pair.name);
        gain
    });
    board.check("least gain", &[gains.fold(f64::INFINITY, f64::min)], at_least(LEAST_GAIN));
}

/// Leaves each wanted pair's slow program in the workshop, as `slow`, for as long as `visit` takes.
pub fn each_slow_program(workshop: &Workshop, is_wanted: impl Fn(&str) -> bool, mut visit: impl FnMut(&str)) {
    for pair in pair::all().iter().filter(|pair| is_wanted(&pair.name)) {
        std::fs::copy(build::program(workshop, pair, &pair.slow), workshop.path("slow"))
            .expect("a built program");
        visit(&pair.name);
    }
}

pub fn findings(workshop: &Workshop, part: Part, runs: usize, board: &mut Scoreboard) {
    score::print_heading();
    let score = |pair: &Pair| {
        let gain = timing::compare(workshop, pair).gain;
        if gain < LEAST_GAIN {
            println!("{:32}not counted: its fix gains {gain:.2} here", pair.name);
            return None;
        }
        let report = |_| {
            workshop.text("record ./slow");
            serde_json::from_str(&workshop.text("report --json")).expect("JSON")
        };
        let score = Score::new(pair, gain, &Vec::from_iter((0..runs).map(report)));
        score.print(pair);
        Some(score)
    };
    let scores: Vec<_> = pair::all().iter().filter(|pair| pair.part() == part).filter_map(score).collect();
    score::check_totals(&scores, board);
}
