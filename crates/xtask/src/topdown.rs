//! Top-down analysis on programs whose truth is known, and the model's fit on real ones.

use std::fs;
use std::time::Instant;

use whyslow_testkit::{Access, Recorded, Workshop};

use crate::counts::{number, programs};
use crate::scoreboard::{Scoreboard, at_least, at_most, median, spread};

const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"];
const WRONG_PARAMETERS: [&str; 2] = ["alu 6 @alu", "mispredict-cycles 150"];

fn repeat(workshop: &Workshop, runs: usize, command: &str) -> Vec<Recorded> {
    (0..runs).map(|_| workshop.record(Access::Own, command)).collect()
}

fn percents(runs: &[Recorded], pointer: &str) -> Vec<f64> {
    runs.iter().map(|run| 100.0 * number(&run.json, pointer)).collect()
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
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

pub fn real(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    for (name, command) in programs(workshop).iter().take(4) {
        println!("\n{name}");
        let (mut all, mut ratios, mut megabytes) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..runs {
            let alone_s = seconds(|| drop(workshop.shell(command)));
            let timed = format!("-f %M -o memory {} {command}", workshop.binary().display());
            ratios.push(seconds(|| drop(workshop.confined("", "/usr/bin/time", &timed).output())) / alone_s);
            megabytes.push(workshop.shell("cat memory").trim().parse().unwrap_or(f64::NAN) / 1024.0);
            all.push(workshop.recorded());
        }
        board.check(
            "modelled over measured cycles, %",
            &percents(&all, "/topdown/modelled_over_measured"),
            75.0..=125.0,
        );
        let mut deviations = vec![0.0f64; runs];
        for key in LEVEL_1 {
            let shares = percents(&all, &format!("/topdown/{key}"));
            println!("     {key:<58} {}", spread(&shares));
            deviations
                .iter_mut()
                .zip(&shares)
                .for_each(|(most, share)| *most = most.max((share - median(&shares)).abs()));
        }
        board.check("a run's largest distance from those medians, points", &deviations, at_most(5.0));
        let usual = percents(&all, "/topdown/unexplained");
        println!("     {:<58} {}", "unexplained", spread(&usual));
        for parameter in WRONG_PARAMETERS {
            fs::write(workshop.path("wrong.txt"), parameter).expect("a writable folder");
            let wrong = workshop.record_with(
                workshop.whyslow("", &format!("record {command}")).env("WHYSLOW_CORE", "wrong.txt"),
            );
            board.check(
                &format!("unexplained with `{parameter}`, %"),
                &percents(&[wrong], "/topdown/unexplained"),
                at_least(median(&usual).ceil() + 5.0),
            );
        }
        board.check("whole command over the program alone", &ratios, at_most(2.0));
        board.check("memory, MB", &megabytes, at_most(500.0));
    }
}
