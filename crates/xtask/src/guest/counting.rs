//! `stat`, `doctor` and the recorder's counts on the kernel's real PMU driver.

use serde_json::Value;

use super::{Guest, Outcome};
use crate::scoreboard::{Scoreboard, at_least, at_most};

const TWELVE: &str = "r08:u,r11:u,r08:u,r11:u,r08:u,r11:u,r08:u,r11:u,r08:u,r11:u,r08:u,r11:u";

fn json(outcome: &Outcome) -> Value {
    let text = if outcome.stdout.is_empty() { &outcome.stderr } else { &outcome.stdout };
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {outcome:?}"))
}

fn runs(outcome: &Outcome) -> Vec<Value> {
    json(outcome)["runs"].as_array().cloned().unwrap_or_default()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// One field of each event of the first run.
fn column(outcome: &Outcome, field: &str) -> Vec<f64> {
    runs(outcome)[0]["events"].as_array().into_iter().flatten().map(|event| number(&event[field])).collect()
}

fn sum(outcome: &Outcome, event: &str) -> f64 {
    runs(outcome).iter().filter_map(|run| run["counts"][event].as_f64()).sum()
}

/// In percent. NaN if any is missing.
fn worst_error(values: &[f64], truth: f64) -> f64 {
    values.iter().map(|value| (value / truth - 1.0).abs() * 100.0).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

pub fn run(board: &mut Scoreboard) {
    let stat = |args: &str| format!("whyslow stat --json {args}");
    let as_nobody = |level: i32, command: &str| {
        format!("sysctl -qw kernel.perf_event_paranoid={level}; su nobody -c '{command}'")
    };
    let commands = [
        stat("-e instructions:u counted_loop 1000000"),
        stat("-e instructions:u counted_loop 3000000"),
        stat(&format!("-e {TWELVE} counted_loop 500000000")),
        stat(&format!("-e {TWELVE} --no-multiplex counted_loop 3000000")),
        stat(
            "-e r03,r10,stall_frontend,stalled-cycles-backend,r75,L1-dcache-loads,branches,instructions counted_loop 1000000",
        ),
        stat("counted_loop 3000000"),
        stat("-e instructions:u counted_loop 3000000 3"),
        stat("-e instructions:u -I 20 counted_loop 50000000"),
        stat("-e instructions:u --per-thread counted_loop 100000000 2"),
        stat("-e instructions:u -a --per-core counted_loop 50000000"),
        "counted_loop 9000000000 & whyslow stat --json -e task-clock,cycles -p $! --duration 100ms; kill $!"
            .into(),
        "whyslow record counted_loop 50000000 2> /dev/null; whyslow report --json".into(),
        "whyslow doctor --verify --json".into(),
        as_nobody(2, &stat("-e instructions counted_loop 1000000")),
        as_nobody(2, &stat("-a true")),
        as_nobody(3, &stat("counted_loop 1000000")),
        format!("sysctl -qw kernel.yama.ptrace_scope=1; {}", as_nobody(2, "whyslow doctor --json")),
    ];
    let outcomes = Guest::prepare().with_program("counted_loop").run(&commands);
    let [
        short,
        long,
        twelve,
        reruns,
        dead,
        plain,
        threads,
        intervals,
        apart,
        system,
        attached,
        recorded,
        verified,
        user,
        forbidden,
        no_perf,
        yama,
    ] = &outcomes[..]
    else {
        unreachable!("there is an outcome for each command")
    };
    let instructions = |outcome| sum(outcome, "instructions:u");
    let start_up = instructions(short) - 2e6;
    let error = |count: f64, rounds: f64| [worst_error(&[count], 2.0 * rounds + start_up)];
    board.check(
        "instructions off, of 4,000,000 more",
        &[instructions(long) - instructions(short) - 4e6],
        0.0..=0.0,
    );
    board.check(
        "12 multiplexed events, worst error in %",
        &[worst_error(&column(twelve, "value"), 1e9 + start_up)],
        at_most(1.0),
    );
    board.check(
        "  the share of the time that they were counted",
        &column(twelve, "counted_share"),
        0.4..=0.7,
    );
    board.check(
        "12 events by reruns, worst error in %",
        &[worst_error(&column(reruns, "value"), 6e6 + start_up)],
        at_most(0.01),
    );
    board.check("three threads, error in %", &error(instructions(threads), 9e6), at_most(0.1));
    board.check("sum of intervals, error in %", &error(instructions(intervals), 5e7), at_most(0.01));
    board.check("  intervals", &[runs(intervals).len() as f64], at_least(5.0));
    let each: Vec<_> = runs(apart).iter().map(|run| number(&run["counts"]["instructions:u"])).collect();
    board.check(
        "two threads apart, worst error in %",
        &[if each.len() == 2 { worst_error(&each, 2e8) } else { f64::NAN }],
        at_most(5.0),
    );
    board.check("whole system by core, error in %", &error(instructions(system), 5e7), at_most(2.0));
    board.check(
        "attached: GHz, where QEMU runs 1 cycle a ns",
        &[number(&runs(attached)[0]["metrics"]["frequency"]["value"])],
        0.99..=1.01,
    );
    board.check(
        "a profile's instructions, error in %",
        &error(number(&json(recorded)["instructions"]["value"]), 5e7),
        at_most(0.01),
    );
    board.check("unprivileged, error in %", &error(sum(user, "instructions"), 1e6), at_most(0.1));

    let mut holds = |what: &str, outcome: &Outcome, holds: bool| {
        board.check(what, &[u8::from(holds).into()], 1.0..=1.0);
        if !holds {
            println!("{outcome:?}");
        }
    };
    let measured: Vec<_> = column(dead, "value").iter().map(|value| !value.is_nan()).collect();
    holds(
        "dead and absent events are not measured",
        dead,
        measured == [false, false, false, false, false, false, false, true],
    );
    let run = &runs(plain)[0];
    let has_no_tree =
        run["metrics"]["backend_stalled_cycles"]["why"].as_str().is_some_and(|why| why.contains("read 0"));
    holds(
        "by default: exact instructions, and no tree of dead events",
        plain,
        has_no_tree && run["instructions"]["low"].is_number(),
    );
    holds(
        "a profile's instructions are from counters",
        recorded,
        json(recorded)["instructions"]["source"] == "counters",
    );
    let verdicts = json(verified);
    let verdict = |event: &str| {
        verdicts["events"]
            .as_array()
            .and_then(|all| all.iter().find(|check| check["event"] == event))
            .map(|check| check["verdict"].clone())
    };
    let expected =
        [("instructions", "trusted"), ("page-faults", "trusted"), ("branch-misses", "not-measured")];
    holds(
        "doctor --verify tells live events from dead",
        verified,
        expected.iter().all(|(event, word)| verdict(event) == Some((*word).into())),
    );
    holds(
        "-a at paranoid 2 names the fix",
        forbidden,
        forbidden.status == 125 && forbidden.stderr.contains("perf_event_paranoid=0"),
    );
    let counts = &runs(no_perf)[0]["counts"];
    holds(
        "at paranoid 3 there are still page faults",
        no_perf,
        counts["cycles"].is_null() && number(&counts["page-faults"]) > 0.0,
    );
    let checks = json(yama);
    let attach =
        checks["checks"].as_array().and_then(|all| all.iter().find(|check| check["id"] == "ptrace_attach"));
    holds("doctor names Yama", yama, attach.is_some_and(|check| check["cause"] == "yama"));
}
