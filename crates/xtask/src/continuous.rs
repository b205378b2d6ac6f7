//! What `record --every 60s --duration 5s` costs. The two parts' targets add up to 1%.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use whyslow_sys::{Pid, procfs};
use whyslow_testkit::{Guard, Workshop, wait_until};

use crate::scoreboard::{Scoreboard, at_most};

const WINDOW_S: f64 = 5.0;
const PERIOD_S: f64 = 60.0;

fn start(workshop: &Workshop, program: &Path, args: &[&str]) -> Guard {
    let mut command = Command::new(program);
    Guard(
        command.args(args).current_dir(workshop.path("")).stdout(Stdio::piped()).spawn().expect("it starts"),
    )
}

/// The recorder's CPU time so far after each window, in seconds.
fn record(workshop: &Workshop, target: &Guard, windows: usize) -> Vec<f64> {
    workshop.shell("rm -rf shelf");
    let args = format!("record --every {PERIOD_S} --duration {WINDOW_S} -p {} -o shelf", target.0.id());
    let recorder = Guard(workshop.whyslow("", &args).stderr(Stdio::null()).spawn().expect("whyslow starts"));
    let is_profile =
        |entry: &fs::DirEntry| entry.path().extension().is_some_and(|extension| extension == "data");
    let written =
        || fs::read_dir(workshop.path("shelf")).into_iter().flatten().flatten().filter(is_profile).count();
    let after = |count: usize| {
        wait_until("a profile is written", || written() >= count);
        let stat = procfs::stat(recorder.0.id() as Pid).expect("our own child");
        (stat.own.total_ns() + stat.children.total_ns()) as f64 / 1e9
    };
    (1..=windows).map(after).collect()
}

/// On CPython, whose code and debug information are large.
pub fn own_time(workshop: &Workshop, periods: usize, board: &mut Scoreboard) {
    let target = start(workshop, crate::python(workshop).as_ref(), &["records.py", "1000000000"]);
    let sums_s = record(workshop, &target, periods);
    println!("CPU seconds so far, after each window: {sums_s:?}");
    let machine_s = periods as f64 * PERIOD_S * procfs::online_cpus().len() as f64;
    board.check(
        "the recorder's share of the machine, %",
        &[100.0 * sums_s[periods - 1] / machine_s],
        at_most(0.6),
    );
}

/// In a first window, which always has lookahead.
pub fn time_taken(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    workshop.build("gaps", "");
    let lost_percent = |windows: usize| {
        let mut gaps = start(workshop, &workshop.path("gaps"), &[&WINDOW_S.to_string()]);
        if windows > 0 {
            record(workshop, &gaps, windows);
        }
        let printed = std::io::read_to_string(gaps.0.stdout.take().expect("a pipe")).expect("its output");
        printed.trim().parse::<f64>().expect("a number")
    };
    let taken = Vec::from_iter((0..runs).map(|_| (lost_percent(1) - lost_percent(0)) * WINDOW_S / PERIOD_S));
    board.check("time taken from a loop that watches the clock, %", &taken, at_most(0.4));
}
