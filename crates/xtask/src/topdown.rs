//! Top-down analysis on programs whose truth is known.

use whyslow_testkit::{Access, Recorded, Workshop};

use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_least};

fn repeat(workshop: &Workshop, runs: usize, command: &str) -> Vec<Recorded> {
    (0..runs).map(|_| workshop.record(Access::Own, command)).collect()
}

pub fn known(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    workshop.build("split", "").build("chase", "").build("branchy", "");
    let miss_share = |run: &Recorded| {
        let all: f64 = run.list("functions").iter().filter_map(|row| row["misses"]["l1"].as_f64()).sum();
        100.0 * number(run.function("load"), "/misses/l1") / all
    };
    let split = repeat(workshop, runs, "./split 2");
    board.check(
        "L1 misses in the function that loads, %",
        &Vec::from_iter(split.iter().map(miss_share)),
        at_least(99.0),
    );

    let cache_mb = |level: usize| {
        number(&split[0].json, &format!("/topdown/core/cache_bytes/{level}")) / f64::from(1 << 20)
    };
    let sizes = [
        ("l1_bound", cache_mb(0) / 2.0, 700),
        ("l2_bound", cache_mb(1) / 3.0, 250),
        ("l3_bound", cache_mb(1) * 6.0, 60),
        ("dram_bound", 256.0, 10),
    ];
    for (level, megabytes, millions) in sizes {
        let is_right = |run: &Recorded| {
            run.function("follow")["topdown"]["bottleneck"]
                .as_array()
                .and_then(|path| path.last())
                .is_some_and(|last| last == level)
        };
        let right = repeat(workshop, runs, &format!("./chase {megabytes} {millions}"))
            .iter()
            .filter(|run| is_right(run))
            .count();
        board.check(
            &format!("a chase of {megabytes:.3} MB is {level}, % of runs"),
            &[100.0 * right as f64 / runs as f64],
            at_least(100.0),
        );
    }

    let pair =
        |_| ["sorted", "shuffled"].map(|order| workshop.record(Access::Own, &format!("./branchy {order}")));
    let error = |[sorted, shuffled]: [Recorded; 2]| {
        let real = 1.0 - number(&sorted.json, "/run/user_s") / number(&shuffled.json, "/run/user_s");
        100.0
            * (number(&shuffled.json, "/topdown/bad_speculation")
                - number(&sorted.json, "/topdown/bad_speculation")
                - real)
    };
    board.check(
        "shuffled less sorted: bad speculation less time, points",
        &Vec::from_iter((0..runs).map(pair).map(error)),
        -10.0..=10.0,
    );
}
