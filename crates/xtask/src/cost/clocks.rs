//! Programs that watch the clock, alone and under whyslow.

use whyslow_testkit::{Access, Workshop};

use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_most};

/// Each kind of `clocks.c`, with the figures that it prints, and how much whyslow may add to each.
const KINDS: [(&str, &[(&str, f64)]); 3] = [
    ("watchdog", &[("gaps over 10 ms", 0.0), ("longest gap, ms", 2.0)]),
    ("frames", &[("late frames", 0.0)]),
    ("timers", &[("lost ticks of real time", 0.0), ("lost ticks of CPU time", 1.0)]),
];

fn figures(printed: &str) -> Vec<f64> {
    printed.split_whitespace().map(|word| word.parse().expect("a number")).collect()
}

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    workshop.build("clocks", "");
    for (kind, limits) in KINDS {
        let round = |_| {
            let alone = workshop.shell(&format!("./clocks {kind}"));
            let recorded = workshop.record(Access::Own, &format!("./clocks {kind}"));
            [alone, recorded.stdout].map(|printed| figures(&printed))
        };
        let rounds: Vec<_> = (0..runs).map(round).collect();
        for (index, (what, limit)) in limits.iter().enumerate() {
            let added = Vec::from_iter(rounds.iter().map(|[alone, recorded]| recorded[index] - alone[index]));
            board.check(&format!("{kind}: {what}, more than alone"), &added, at_most(*limit));
        }
    }
    let error = |_| {
        let recorded = workshop.record(Access::Own, "./clocks sleep");
        let sleeps = recorded.list("waits").iter().filter(|wait| wait["stack"].to_string().contains("nap"));
        let reported_s: f64 = sleeps.map(|wait| number(wait, "/seconds")).sum();
        100.0 * (reported_s / figures(&recorded.stdout)[0] - 1.0)
    };
    board.check("sleep: error of its reported length, %", &Vec::from_iter((0..runs).map(error)), -2.0..=2.0);
}
