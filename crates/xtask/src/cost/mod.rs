//! What the default command costs real programs, and what it gets for that, beside perf and Cachegrind.

mod clocks;
pub mod programs;
mod server;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use serde_json::Value;
use whyslow_testkit::Workshop;

use crate::counts::{self, Counted, ENVIRONMENT, number};
use crate::scoreboard::{Scoreboard, at_least, at_most, median, percent};
use crate::stopwatch::{self, Took};

/// Besides these, each program's name picks it. `cachegrind` only fills the cache of counts.
const SECTIONS: [&str; 6] = ["programs", "long", "short", "clocks", "server", "cachegrind"];
const SHORT_ROUNDS_IN_A_RUN: usize = 5;

type Section = fn(&Workshop, usize, &mut Scoreboard);

struct Round {
    alone: Took,
    whyslow: Took,
    perf: Option<Took>,
    json: Value,
}

struct Row {
    name: &'static str,
    command: &'static str,
    /// Long runs have none, and are not run under perf.
    truth: Option<Counted>,
    rounds: Vec<Round>,
}

/// A column's heading, its decimals, and its figure in one round.
type Column = (&'static str, usize, fn(&Row, &Round) -> f64);

const ALONE: Column = ("alone s", 2, |_, round| round.alone.wall_s);
const WALL: Column = ("wall ×", 3, |_, round| round.whyslow.wall_s / round.alone.wall_s);
const CPU: Column = ("CPU ×", 2, |_, round| round.whyslow.cpu_s / round.alone.cpu_s);
const PERF_WALL: Column =
    ("perf wall", 2, |_, round| round.perf.map_or(f64::NAN, |perf| perf.wall_s / round.alone.wall_s));
const PERF_CPU: Column =
    ("perf CPU", 2, |_, round| round.perf.map_or(f64::NAN, |perf| perf.cpu_s / round.alone.cpu_s));
const CACHEGRIND: Column = ("Cachegrind", 1, |row, round| {
    row.truth.as_ref().map_or(f64::NAN, |truth| truth.cpu_s / round.alone.cpu_s)
});
const PAUSE: Column = ("pause ms", 1, |_, round| 1e3 * number(&round.json, "/lookahead/longest_pause_s"));
const ERROR: Column = ("error %", 1, |row, round| {
    100.0 * (number(&round.json, "/instructions/value") / row.instructions() - 1.0)
});
const INTERVAL: Column = ("± %", 1, |_, round| {
    let [low, value, high] = round.instructions();
    50.0 * (high - low) / value
});

/// A heading, and whether a round has that.
type Tally = (&'static str, fn(&Row, &Round) -> bool);

const HOLDS: Tally = ("holds", |row, round| {
    let [low, _, high] = round.instructions();
    (low..=high).contains(&row.instructions())
});
const TOP_DOWN: Tally = ("top-down", |_, round| round.json["topdown"].is_object());
const CONTENTION: Tally = ("contention", |_, round| {
    round.json["findings"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|finding| finding["cause"] == "cpu-contention")
});

impl Round {
    fn instructions(&self) -> [f64; 3] {
        ["low", "value", "high"].map(|key| number(&self.json, &format!("/instructions/{key}")))
    }
}

impl Row {
    fn instructions(&self) -> f64 {
        self.truth.as_ref().map_or(f64::NAN, Counted::total)
    }

    fn median(&self, (_, _, figure): Column) -> f64 {
        median(&Vec::from_iter(self.rounds.iter().map(|round| figure(self, round))))
    }

    fn count(&self, (_, has): Tally) -> usize {
        self.rounds.iter().filter(|round| has(self, round)).count()
    }
}

/// Which of the two goes first changes with `turn`, so that a drift in the machine's speed favours neither.
fn round(workshop: &Workshop, command: &str, with_perf: bool, turn: usize) -> Round {
    let time = |mut command: Command| stopwatch::time(command.envs(ENVIRONMENT));
    let run = |line: &str| time(crate::installed(workshop, line));
    let recorded = || time(workshop.whyslow("", &format!("-- {command}")));
    let (alone, whyslow) = if turn.is_multiple_of(2) {
        (run(command), recorded())
    } else {
        let whyslow = recorded();
        (run(command), whyslow)
    };
    let perf =
        with_perf.then(|| run(&format!("perf record -g -N -- {command}")) + run("perf report --stdio"));
    Round { alone, whyslow, perf, json: workshop.recorded().json }
}

fn truth(workshop: &Workshop, name: &str, command: &str) -> Counted {
    let mut hasher = DefaultHasher::new();
    (command, ENVIRONMENT, programs::INPUTS_VERSION).hash(&mut hasher);
    let cache = crate::root().join(format!("target/cachegrind/{name}-{:016x}", hasher.finish()));
    counts::cachegrind(workshop, command, &cache)
}

fn print_table(rows: &[Row]) {
    let columns = [ALONE, WALL, CPU, PERF_WALL, PERF_CPU, CACHEGRIND, PAUSE, ERROR, INTERVAL];
    let tallies = [HOLDS, TOP_DOWN, CONTENTION];
    let headings =
        Vec::from_iter(columns.map(|column| column.0).into_iter().chain(tallies.map(|tally| tally.0)));
    let print = |name: &str, cells: Vec<String>| {
        let widths = headings.iter().map(|heading| heading.chars().count().max(5) + 2);
        let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}"));
        println!("{name:<10}{}", String::from_iter(cells));
    };
    print("", headings.iter().map(ToString::to_string).collect());
    for row in rows {
        let figures =
            columns.map(|column| format!("{:.*}", column.1, row.median(column)).replace("NaN", "-"));
        let counts = tallies.map(|tally| format!("{}/{}", row.count(tally), row.rounds.len()));
        print(row.name, figures.into_iter().chain(counts).collect());
    }
}

fn judge(rows: &[Row], board: &mut Scoreboard) {
    let (usual, long): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.truth.is_some());
    let each = |rows: &[&Row], column| Vec::from_iter(rows.iter().map(|row| row.median(column).abs()));
    // A figure that is missing is NaN, which is the greatest in this order.
    let worst = |rows: &[&Row], column| Vec::from_iter(each(rows, column).into_iter().max_by(f64::total_cmp));
    let share = |rows: &[&Row], (_, has): Tally| {
        let rounds = rows.iter().flat_map(|row| row.rounds.iter().map(move |round| (*row, round)));
        [percent(rounds, |(row, round)| has(row, round))]
    };
    if !usual.is_empty() {
        board.check("wall time over that alone", &each(&usual, WALL), at_most(1.05));
        board.check("  on the worst program", &worst(&usual, WALL), at_most(1.10));
        board.check("CPU time over that alone, on the worst program", &worst(&usual, CPU), at_most(1.3));
        board.check("error of the count either way, %", &each(&usual, ERROR), at_most(5.0));
        board.check("  on the worst program", &worst(&usual, ERROR), at_most(10.0));
        board.check("widest interval either way, %", &worst(&usual, INTERVAL), at_most(15.0));
        board.check("runs whose interval holds the count, %", &share(&usual, HOLDS), at_least(90.0));
    }
    if !long.is_empty() {
        board.check("long runs: worst wall time over that alone", &worst(&long, WALL), at_most(1.02));
        board.check("long runs: worst CPU time over that alone", &worst(&long, CPU), at_most(1.1));
    }
    let all = Vec::from_iter(rows);
    board.check("longest pause on any program, ms", &worst(&all, PAUSE), at_most(2.0));
    board.check("runs with top-down, %", &share(&all, TOP_DOWN), at_least(100.0));
    board.check("runs with a cpu-contention finding, %", &share(&all, CONTENTION), at_most(0.0));
}

fn short(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let after_a_rest = |turn| {
        // For a second after the last event has closed, the kernel opens another more quickly.
        std::thread::sleep(std::time::Duration::from_millis(1200));
        round(workshop, programs::SHORT, false, turn)
    };
    let rounds = Vec::from_iter((0..runs * SHORT_ROUNDS_IN_A_RUN).map(after_a_rest));
    let each = |figure: fn(&Round) -> f64| Vec::from_iter(rounds.iter().map(figure));
    let what = format!("a command of {:.0} ms", median(&each(|round| 1e3 * round.alone.wall_s)));
    let added = each(|round| 1e3 * (round.whyslow.wall_s - round.alone.wall_s));
    board.check(&format!("{what}: time added, ms"), &added, at_most(30.0));
    board.check(
        &format!("{what}: samples"),
        &each(|round| number(&round.json, "/samples/total")),
        at_least(200.0),
    );
}

/// `names` picks sections or programs. With none, everything is run.
pub fn run(workshop: &Workshop, runs: usize, names: &[String], board: &mut Scoreboard) {
    let programs = programs::USUAL.iter().chain(&programs::LONG).map(|(name, _)| *name);
    let known = Vec::from_iter(SECTIONS.into_iter().chain(programs));
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "the names are: {}", known.join(" "));
    let is_named = |wanted: &str| names.iter().any(|name| name == wanted);
    let wants = |name: &str| names.is_empty() || is_named(name);
    programs::write_inputs(workshop);
    // The first recording on a machine also fills whyslow's caches.
    stopwatch::time(&mut workshop.whyslow("", "bzip2 -c text-6"));

    let mut rows = Vec::new();
    for (name, command) in programs::USUAL {
        if wants("programs") || wants(name) {
            rows.push(Row { name, command, truth: Some(truth(workshop, name, command)), rounds: Vec::new() });
        } else if is_named("cachegrind") {
            truth(workshop, name, command);
        }
    }
    let long = programs::LONG.into_iter().filter(|(name, _)| wants("long") || wants(name));
    rows.extend(long.map(|(name, command)| Row { name, command, truth: None, rounds: Vec::new() }));
    for turn in 0..runs {
        for (index, row) in rows.iter_mut().enumerate() {
            row.rounds.push(round(workshop, row.command, row.truth.is_some(), turn + index));
        }
    }
    if !rows.is_empty() {
        print_table(&rows);
        judge(&rows, board);
    }
    let sections = [("short", short as Section), ("clocks", clocks::run), ("server", server::run)];
    sections.into_iter().filter(|(name, _)| wants(name)).for_each(|(_, run)| run(workshop, runs, board));
}
