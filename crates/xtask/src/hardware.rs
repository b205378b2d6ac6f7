//! What only a real PMU can show: whyslow beside perf, the model beside the counters, and findings from counters alone.
//!
//! Both tools' readings are left in `target/hardware`, to become fixtures.

use std::fs;

use serde_json::Value;
use whyslow_testkit::{Access, Recorded, Workshop, skip};

use crate::counts::number;
use crate::findings::{build, rows};
use crate::scoreboard::{Scoreboard, at_least, at_most};

const PROGRAMS: [(&str, &str); 3] =
    [("counted_loop", "1000000000"), ("branchy", "shuffled"), ("chase", "256 10")];
const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"];
/// The causes that samples can show with no trace.
const SAMPLED_CAUSES: [&str; 7] = [
    "branch-mispredict",
    "indirect-mispredict",
    "memory-latency",
    "tlb-miss",
    "store-forwarding",
    "false-sharing",
    "code-footprint",
];

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let verified = workshop.run("", "doctor --verify --json").stdout;
    fs::write(workshop.path("verify.reading"), &verified).expect("a writable folder");
    let verified: Value = serde_json::from_slice(&verified).expect("JSON");
    let judged = |verdict: &str| {
        let checks = verified["events"].as_array().into_iter().flatten();
        Vec::from_iter(
            checks.filter(|check| check["verdict"] == verdict).filter_map(|check| check["event"].as_str()),
        )
    };
    board.check("events that `doctor --verify` calls wrong", &[judged("wrong").len() as f64], at_most(0.0));
    let trusted = judged("trusted");
    for (name, arguments) in PROGRAMS {
        workshop.build(name, "");
        let command = format!("./{name} {arguments}");
        // Only these come out the same in any two runs.
        for event in
            ["page-faults", "instructions", "branches"].iter().filter(|event| trusted.contains(event))
        {
            counts_beside_perf(workshop, name, &command, event, board);
        }
        if trusted.contains(&"backend_bound") {
            trees(workshop, name, &command, board);
        }
    }
    if trusted.contains(&"branch-misses") {
        findings(workshop, runs, board)
    } else {
        skip("top-down and findings from counters need a PMU")
    }
    let kept = crate::root().join("target/hardware");
    workshop.shell(&format!("mkdir -p '{0}'; cp *.reading '{0}'", kept.display()));
}

/// The first run of `whyslow stat ARGS`, which is kept under `name`.
fn stat(workshop: &Workshop, name: &str, args: &str) -> Value {
    workshop.text(&format!("stat --json -o {name}.reading {args}"));
    let text = fs::read(workshop.path(format!("{name}.reading"))).expect("the counts");
    serde_json::from_slice::<Value>(&text).expect("JSON")["runs"][0].take()
}

fn counts_beside_perf(workshop: &Workshop, name: &str, command: &str, event: &str, board: &mut Scoreboard) {
    let saved = format!("{name}-{event}-perf.reading");
    workshop.shell(&format!("perf stat -x, -o {saved} -e {event}:u {command}"));
    let total = |run: Value| {
        run["events"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|event| event["value"].as_f64())
            .sum::<f64>()
    };
    let theirs = total(stat(workshop, &format!("{name}-{event}-read"), &format!("--from {saved}")));
    let ours = total(stat(workshop, &format!("{name}-{event}"), &format!("-e {event}:u {command}")));
    // The two give the program different environments, which costs a few more or fewer of anything.
    let gap = ((ours - theirs).abs() - 10.0).max(0.0);
    board.check(&format!("{name}: {event} off from perf's, %"), &[100.0 * gap / theirs], at_most(1.0));
}

fn record(workshop: &Workshop, args: &str) -> Recorded {
    let mut command = workshop.whyslow(Access::Own.limits(), &format!("record {args}"));
    workshop.record_with(command.env_remove("WHYSLOW_COUNTERS"))
}

fn trees(workshop: &Workshop, name: &str, command: &str, board: &mut Scoreboard) {
    let saved = format!("{name}-tree-perf.reading");
    let perf = |group: &str| format!("perf stat -o {saved} -M {group} {command}");
    workshop.shell(&format!("{} || {}", perf("TopdownL1"), perf("PipelineL1")));
    let machine: Value = serde_json::from_str(&workshop.text("events list --json")).expect("JSON");
    let cpu_id = machine["cpuid"].as_str().expect("this CPU's id");
    let theirs = stat(workshop, &format!("{name}-tree-read"), &format!("--from {saved} --cpuid {cpu_id}"));
    let ours = stat(workshop, &format!("{name}-tree"), &format!("--topdown {command}"));
    let profile = record(workshop, command).json;
    let pairs = [
        ("perf's counts", &theirs["topdown"], 5.0),
        ("a profile's", &profile["topdown"], 5.0),
        ("its hottest function's", &profile["functions"][0]["topdown"], 10.0),
        ("the model's", &profile["topdown"]["model"], 15.0),
    ];
    for (what, other, points) in pairs {
        let gap = |node: &str| {
            100.0 * (number(&ours["topdown"], &format!("/{node}")) - number(other, &format!("/{node}"))).abs()
        };
        let worst = LEVEL_1.map(gap).into_iter().max_by(f64::total_cmp).unwrap_or(f64::NAN);
        board.check(&format!("{name}: level 1 against {what}, points"), &[worst], at_most(points));
    }
}

fn findings(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let folder = crate::root().join("examples");
    for row in rows(&folder.join("causes.tsv")).iter().filter(|row| SAMPLED_CAUSES.contains(&row[0].as_str()))
    {
        let (cause, function) = (row[0].as_str(), row[1].as_str());
        let [found, kept] = ["slow", "fixed"].map(|program| {
            build(workshop, &folder.join(cause).join(program).with_extension("c"));
            let is_named = |_: &usize| {
                let run = record(workshop, &format!("--lookahead off ./{program}"));
                run.list("findings")
                    .iter()
                    .any(|finding| finding["cause"] == cause && finding["function"] == function)
            };
            [100.0 * (0..runs).filter(is_named).count() as f64 / runs as f64]
        });
        board.check(&format!("{cause} from counters alone, % of runs"), &found, at_least(70.0));
        board.check("  in the fixed program", &kept, at_most(0.0));
    }
}
