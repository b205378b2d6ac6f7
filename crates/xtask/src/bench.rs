//! What profiling costs, beside perf, on a CPython run of about four seconds.
//!
//! Each round runs every contender once, in rotating order, and is compared with that round's plain run.

use std::fs;
use std::path::Path;

use whyslow_sys::clock;
use whyslow_testkit::{Access, Workshop};

use crate::counts;
use crate::scoreboard::{Scoreboard, at_least, at_most, spread};

const PERF_RECORD: &str = "perf record -q -N -o data -e cpu-clock -F 1013 --call-graph dwarf";
const TARGET_SECONDS: f64 = 4.0;
/// Runs the workload between two readings of the monotonic clock, and skips the interpreter's slow exit.
const TIMED: &str = "import os, time
start = time.monotonic()
exec(open('records.py').read())
print(start, time.monotonic(), flush=True)
os._exit(0)";

#[derive(Clone, Copy, Default)]
struct Round {
    program_s: f64,
    /// From the program's exit to the printed report.
    report_s: f64,
    file_mb: f64,
    /// Of the largest process.
    memory_mb: f64,
}

/// Runs `script`, which starts the timed program, and leaves a file called `data`.
fn measure(workshop: &Workshop, script: &str) -> Round {
    fs::write(workshop.path("round.sh"), script).expect("a writable folder");
    let printed = workshop.shell("rm -f data; /usr/bin/time -f %M -o memory sh -e round.sh");
    let now_s = clock::now_ns() as f64 / 1e9;
    let number = |text: &str| text.trim().parse::<f64>().expect("a number");
    let (start_s, end_s) =
        printed.split_once(' ').map(|(start, end)| (number(start), number(end))).expect("two times");
    Round {
        program_s: end_s - start_s,
        report_s: now_s - end_s,
        file_mb: fs::metadata(workshop.path("data")).map_or(0.0, |file| file.len() as f64 / 1e6),
        memory_mb: number(&fs::read_to_string(workshop.path("memory")).expect("GNU time's output")) * 1024.0
            / 1e6,
    }
}

/// A steadier figure than the slowdown on a machine whose speed drifts, though blind to effects on the caches.
fn time_taken_away(workshop: &Workshop, whyslow: &Path, runs: usize) {
    let ours = format!("'{}' record --lookahead off", whyslow.display());
    let contenders = [
        ("alone", String::new()),
        ("perf", PERF_RECORD.into()),
        ("whyslow", ours.clone()),
        ("whyslow, ptrace", ours + " --sampler ptrace"),
    ];
    workshop.build("gaps", "");
    let measure = |(_, prefix): &(&str, String)| {
        workshop.shell(&format!("{prefix} ./gaps 0.5")).trim().parse().expect("a number")
    };
    let rounds: Vec<[f64; 4]> = (0..runs).map(|_| contenders.each_ref().map(measure)).collect();
    println!("Time for which a loop that watches the clock is kept from running, %");
    for (index, (name, _)) in contenders.iter().enumerate() {
        println!("{name:16}{}", spread(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>()));
    }
    println!();
}

pub fn run(whyslow: &Path, runs: usize, board: &mut Scoreboard) {
    let (workshop, whyslow_path) = (&Workshop::new(whyslow), whyslow);
    fs::write(workshop.path("timed.py"), TIMED).expect("a writable folder");
    let python = crate::python(workshop);
    let count =
        (1e5 * TARGET_SECONDS / measure(workshop, &format!("{python} timed.py 100000")).program_s) as u64;
    let program = format!("{python} timed.py {count}");
    let ours = |limits: &str| {
        format!("./confine {limits} -- '{}' -o data --lookahead off {program} 2> report", whyslow.display())
    };
    let scripts = [
        program.clone(),
        format!("{PERF_RECORD} {program}; perf report -i data --stdio --inline > report 2>&1"),
        ours(Access::Own.limits()),
        ours("refuse=perf"),
    ];
    let mut rounds = vec![[Round::default(); 4]; runs];
    for (number, round) in rounds.iter_mut().enumerate() {
        for index in (0..scripts.len()).map(|turn| (turn + number) % scripts.len()) {
            round[index] = measure(workshop, &scripts[index]);
        }
    }

    let [plain, perf, whyslow, ptrace] = [0, 1, 2, 3];
    let each = |figure: &dyn Fn(&[Round; 4]) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    let slowdown =
        |index: usize| each(&|round| 100.0 * (round[index].program_s / round[plain].program_s - 1.0));
    println!(
        "{python}, {runs} rounds: median (least to most). Alone it takes {} s.\n",
        spread(&each(&|round| round[plain].program_s))
    );
    println!("{:16}{:28}{:24}{:24}memory, MB", "", "slowdown, %", "exit to report, s", "file, MB");
    for (name, index) in [("perf", perf), ("whyslow", whyslow), ("whyslow, ptrace", ptrace)] {
        let column = |figure: fn(&Round) -> f64| spread(&each(&|round| figure(&round[index])));
        println!(
            "{name:16}{:28}{:24}{:24}{}",
            spread(&slowdown(index)),
            column(|r| r.report_s),
            column(|r| r.file_mb),
            column(|r| r.memory_mb)
        );
    }
    println!();
    time_taken_away(workshop, whyslow_path, runs);
    if cfg!(target_arch = "x86_64") {
        crate::calls::cost(workshop, runs, board);
    }
    board.check("slowdown, %", &slowdown(whyslow), at_most(3.0));
    board.check("exit to printed report, s", &each(&|round| round[whyslow].report_s), at_most(0.3));
    board.check(
        "perf's file over ours",
        &each(&|round| round[perf].file_mb / round[whyslow].file_mb),
        at_least(50.0),
    );
    board.check("memory, MB", &each(&|round| round[whyslow].memory_mb), at_most(150.0));
    board.check("slowdown with the ptrace sampler, %", &slowdown(ptrace), at_most(10.0));
    for (name, command) in
        counts::programs(workshop).iter().filter(|(name, _)| ["gzip", "CPython"].contains(name))
    {
        let ratios: Vec<_> =
            (0..runs.min(5)).map(|_| counts::pause_ratio(&workshop.record(Access::Own, command))).collect();
        board.check(&format!("pause over native time for an instruction, {name}"), &ratios, at_most(15.0));
    }
}
