//! How much the first finding changes between runs of one program.

use serde_json::Value;

use crate::scoreboard::{Scoreboard, at_least, percent};

#[derive(Clone, Copy)]
pub struct Steadiness {
    /// The index of a run with the commonest cause. Having no finding counts as a cause.
    pub usual: usize,
    /// The percentage of runs that have that cause.
    pub kept: f64,
    /// The range of the share, in points.
    pub moves: f64,
}

impl Steadiness {
    /// From each run's first finding, or null.
    pub fn new(firsts: &[&Value]) -> Self {
        let alike = |run: usize| firsts.iter().filter(|other| other["cause"] == firsts[run]["cause"]).count();
        let usual = (0..firsts.len()).max_by_key(|run| alike(*run)).expect("a run");
        let shares = || firsts.iter().map(|first| 100.0 * first["time_share"].as_f64().unwrap_or(0.0));
        let moves = shares().fold(f64::MIN, f64::max) - shares().fold(f64::MAX, f64::min);
        Self { usual, kept: 100.0 * alike(usual) as f64 / firsts.len() as f64, moves }
    }

    pub fn check(all: &[Self], board: &mut Scoreboard) {
        let mut check =
            |what, test: fn(&Self) -> bool| board.check(what, &[percent(all, test)], at_least(100.0));
        check("cause kept in nine runs of ten, % of programs", |one| one.kept >= 90.0);
        check("share stays within 10 points, % of programs", |one| one.moves <= 10.0);
    }
}
