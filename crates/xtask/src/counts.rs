//! Lookahead's instruction counts against Cachegrind's, and what its pauses cost.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use serde_json::Value;
use whyslow_testkit::{Access, Recorded, Workshop};

use crate::scoreboard::{Scoreboard, at_least, at_most, median};
use crate::stopwatch;

/// Cachegrind hides AVX-512 and counts every iteration of a `rep` instruction, so glibc is kept from both.
pub const ENVIRONMENT: [(&str, &str); 4] = [
    ("LC_ALL", "C"),
    ("PERL_HASH_SEED", "0"),
    ("PYTHONHASHSEED", "0"),
    (
        "GLIBC_TUNABLES",
        "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-FSRM:glibc.cpu.x86_rep_movsb_threshold=0x7fffffff:glibc.cpu.x86_rep_stosb_threshold=0x7fffffff",
    ),
];
/// Starts the line that is added to Cachegrind's output.
const CPU_TIME_KEY: &str = "cpu-seconds:";
const MAJOR_FUNCTION_SHARE: f64 = 0.2;

pub fn programs(workshop: &Workshop) -> [(&'static str, String); 6] {
    fs::write(workshop.path("load.sql"), crate::compare::SQL).expect("a writable folder");
    let headers = "find /usr/include -name '*.h' -type f | sort | xargs cat";
    workshop.build("chase", "").shell(&format!("({headers}) > all; for copy in 1 2 3 4 5 6 7 8; do cat all; done | head -c 100M > text; head -c 10M text > part"));
    [
        ("gzip", "gzip -kf text".into()),
        ("xz", "xz -T1 -kf part".into()),
        ("CPython", format!("{} records.py 250000", crate::python(workshop))),
        ("SQLite", "sqlite3 -init load.sql :memory: .quit".into()),
        ("C++ compile", "g++ -O2 -S compile_me.cpp".into()),
        ("pointer chase", "./chase 256 20".into()),
    ]
}

/// What Cachegrind found, and the CPU time that it took.
pub struct Counted {
    /// The instructions of each.
    functions: HashMap<String, f64>,
    pub cpu_s: f64,
}

impl Counted {
    pub fn total(&self) -> f64 {
        self.functions.values().sum()
    }
}

/// Cachegrind is slow, so its output is kept in the file `cache`.
pub fn cachegrind(workshop: &Workshop, command: &str, cache: &Path) -> Counted {
    if !cache.exists() {
        let line = format!("env valgrind -q --tool=cachegrind --cache-sim=no --trace-children=yes {command}");
        let took = stopwatch::time(crate::installed(workshop, &line).envs(ENVIRONMENT));
        let output = workshop.shell("cat cachegrind.out.*; rm cachegrind.out.*");
        (cache.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(cache, format!("{output}{CPU_TIME_KEY} {}\n", took.cpu_s)))
            .expect("a writable folder");
    }
    let (mut counted, mut function) = (Counted { functions: HashMap::new(), cpu_s: f64::NAN }, String::new());
    for line in fs::read_to_string(cache).expect("Cachegrind's output").lines() {
        match (line.strip_prefix("fn="), line.split_once(' ')) {
            (Some(name), _) => function = name.to_owned(),
            (_, Some((CPU_TIME_KEY, seconds))) => counted.cpu_s = seconds.parse().unwrap_or(f64::NAN),
            (_, Some((number, count))) if number.parse::<u32>().is_ok() => {
                *counted.functions.entry(function.clone()).or_default() += count.trim().parse().unwrap_or(0.0)
            }
            _ => {}
        }
    }
    counted
}

/// NaN if it was not measured, which meets no target.
pub fn number(json: &Value, pointer: &str) -> f64 {
    json.pointer(pointer).and_then(Value::as_f64).unwrap_or(f64::NAN)
}

/// The time paused for each traced instruction, over the time that an instruction takes by itself.
pub fn pause_ratio(run: &Recorded) -> f64 {
    let field = |pointer: &str| number(&run.json, pointer);
    field("/lookahead/pause_s")
        / field("/lookahead/traced_instructions")
        / (field("/run/user_s") / field("/instructions/value"))
}

pub fn run(workshop: &Workshop, cache: &Path, runs: usize, board: &mut Scoreboard) {
    let programs = programs(workshop);
    let truths = programs.each_ref().map(|(name, command)| cachegrind(workshop, command, &cache.join(name)));
    let mut holds = Vec::new();
    for ((name, command), truth) in programs.iter().zip(truths) {
        let total = truth.total();
        let alone = || {
            let start = Instant::now();
            workshop.shell(command);
            start.elapsed().as_secs_f64()
        };
        let record = |_| {
            workshop.record_with(
                workshop.whyslow(Access::Own.limits(), &format!("record {command}")).envs(ENVIRONMENT),
            )
        };
        let (before_s, all, after_s) = (alone(), (0..runs).map(record).collect::<Vec<_>>(), alone());
        let each =
            |figure: &dyn Fn(&Value) -> f64| all.iter().map(|run| figure(&run.json)).collect::<Vec<_>>();
        println!(
            "\n{name}: {:.2} G instructions by Cachegrind, {:.1} s alone",
            total / 1e9,
            before_s.midpoint(after_s)
        );
        board.check(
            "error of the count, %",
            &each(&|json| 100.0 * (number(json, "/instructions/value") / total - 1.0)),
            -10.0..=10.0,
        );
        board.check(
            "interval either way, %",
            &each(&|json| {
                100.0 * (number(json, "/instructions/high") / number(json, "/instructions/value") - 1.0)
            }),
            at_most(15.0),
        );
        board.check(
            "wall time over that alone",
            &each(&|json| number(json, "/run/wall_s") / before_s.midpoint(after_s)),
            at_most(1.5),
        );
        holds.extend(each(&|json| {
            f64::from(
                (number(json, "/instructions/low")..=number(json, "/instructions/high")).contains(&total),
            )
        }));
        for row in
            all[0].list("functions").iter().filter(|row| number(row, "/self_share") >= MAJOR_FUNCTION_SHARE)
        {
            let function = row["name"].as_str().unwrap_or_default();
            match truth.functions.get(function) {
                Some(count) => {
                    let errors: Vec<_> = all
                        .iter()
                        .map(|run| {
                            100.0 * (number(run.function(function), "/instructions/value") / count - 1.0)
                        })
                        .collect();
                    board.check(&format!("error in {function}, %"), &errors, -20.0..=20.0);
                }
                None => println!("     {function} is not checked: Cachegrind has no name for it"),
            }
        }
        let (ratios, timed) =
            (all.iter().map(pause_ratio).collect::<Vec<_>>(), each(&|json| number(json, "/lookahead/timed")));
        println!(
            "     {:.0} timed bursts; a paused instruction takes {:.1} times as long",
            median(&timed),
            median(&ratios)
        );
    }
    println!();
    board.check(
        "runs whose interval holds the count, %",
        &[100.0 * holds.iter().sum::<f64>() / holds.len() as f64],
        at_least(85.0),
    );
}
