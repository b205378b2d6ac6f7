//! The top functions of real programs, against perf's.
//!
//! Both sample the very same run: whyslow records the program, and perf records whyslow and so the program too. What
//! differs is then sampling error alone. perf names no function in a stripped binary, so there its samples are
//! grouped by the ranges that `readelf` finds in the unwind tables.

use std::collections::HashMap;

use serde_json::Value;
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_most};

const TOP: usize = 5;
pub const SQL: &str = "create table t(k integer, v text);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 1500000)
  insert into t select i * 7919 % 1000003, hex(i) from n;
create index by_key on t(k);
select count(*), max(a.v) from t a join t b on a.k = b.k + 1;";

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    std::fs::write(workshop.path("load.sql"), SQL).expect("a writable folder");
    workshop.shell("seq 1 9000000 > numbers; rustc -O -g --edition 2024 workers.rs");
    let python = format!("{} records.py 300000", crate::python(workshop));
    let programs = [
        ("gzip", "gzip -9kf numbers"),
        ("SQLite", "sqlite3 -init load.sql :memory: .quit"),
        ("CPython", &python),
        ("Rust, 4 threads", "./workers 150"),
    ];
    for (name, command) in programs {
        println!("\n{name}: whyslow, perf");
        let gaps: Vec<_> = (0..runs).map(|run| largest_gap(workshop, command, run == 0)).collect();
        // The largest of five normal deviates passes 3 about once in a hundred runs.
        board.check("largest gap in the top five, in standard errors", &gaps, at_most(3.0));
    }
}

fn largest_gap(workshop: &Workshop, command: &str, prints: bool) -> f64 {
    let inner = workshop.whyslow("", &format!("record --lookahead off {command}"));
    let words: Vec<_> = [inner.get_program()]
        .into_iter()
        .chain(inner.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    workshop.shell(&format!("perf record -q -N -o perf.data -e cpu-clock -F 1499 -- {}", words.join(" ")));
    let ours = workshop.recorded();
    let theirs = perf_counts(workshop, &ours.list("threads")[0]["pid"]);
    let (our_total, their_total) = (ours.profile.samples.len() as f64, theirs.values().sum::<f64>());
    let gap = |row: &Value| {
        let (name, share) =
            (row["name"].as_str().unwrap_or_default(), row["self_share"].as_f64().unwrap_or(0.0));
        let other = theirs.get(&comparable(name)).unwrap_or(&0.0) / their_total;
        if prints {
            println!("     {:5.1}% {:5.1}%  {name}", share * 100.0, other * 100.0);
        }
        let mean = share.midpoint(other);
        (share - other).abs() / (mean * (1.0 - mean) * (1.0 / our_total + 1.0 / their_total)).sqrt()
    };
    ours.list("functions").iter().take(TOP).map(gap).fold(0.0, f64::max)
}

/// A name without what the tools differ on: clone suffixes, and which of glibc's aliases they show.
fn comparable(name: &str) -> String {
    let base = [".part.", ".isra.", ".constprop.", ".cold", ".lto_priv.", ".llvm."]
        .iter()
        .fold(name, |name, suffix| name.split(suffix).next().unwrap_or(name));
    base.replace("memmove", "memcpy")
        .replace("cfree", "free")
        .split('@')
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// The samples of process `pid` in perf.data, by function.
fn perf_counts(workshop: &Workshop, pid: &Value) -> HashMap<String, f64> {
    let script = workshop.shell(&format!("perf script --pid {pid} -F ip,sym,dso --show-mmap-events"));
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (mut counts, mut biases, mut ranges) = (HashMap::new(), HashMap::new(), HashMap::new());
    for line in script.lines().map(str::trim) {
        // PERF_RECORD_MMAP2 PID/TID: [START(LENGTH) @ OFFSET …]: r-xp PATH
        if let Some((_, mapping)) = line.split_once(": [").filter(|_| line.contains("PERF_RECORD_MMAP")) {
            let fields: Vec<_> = mapping.split(['(', ' ']).collect();
            biases.insert(
                fields[fields.len() - 1],
                hex(fields[0]).zip(hex(fields[3])).map_or(0, |(start, offset)| start.wrapping_sub(offset)),
            );
        } else if let Some((address, rest)) = line.split_once(' ')
            && let Some((name, path)) = rest.trim_end_matches(')').rsplit_once(" (")
        {
            let mut name = comparable(name);
            if name == "[unknown]" && path.starts_with('/') {
                let address = hex(address).unwrap_or(0).wrapping_sub(biases.get(path).copied().unwrap_or(0));
                let functions = ranges.entry(path).or_insert_with(|| function_starts(workshop, path));
                let start =
                    functions[..functions.partition_point(|start| *start <= address)].last().unwrap_or(&0);
                name = format!("{}+{start:#x}", path.rsplit('/').next().unwrap_or_default());
            }
            *counts.entry(name).or_default() += 1.0;
        }
    }
    counts
}

fn function_starts(workshop: &Workshop, path: &str) -> Vec<u64> {
    let frames = workshop.shell(&format!("readelf -wN --debug-dump=frames '{path}'"));
    let start = |line: &str| u64::from_str_radix(line.split_once("pc=")?.1.split_once("..")?.0, 16).ok();
    let mut starts: Vec<_> = frames.lines().filter_map(start).collect();
    starts.sort_unstable();
    starts
}
