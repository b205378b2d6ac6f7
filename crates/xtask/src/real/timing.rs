//! What a fix gains on this machine.

use std::fs::{self, File};
use std::process::Command;

use whyslow_sys::Pid;
use whyslow_sys::wait::{self, Change, Exit};
use whyslow_testkit::Workshop;

use super::build;
use super::pair::Pair;
use crate::scoreboard::median;

const RUNS: usize = 3;

/// Medians of CPU time, which other work on the machine disturbs less than it does wall time.
pub struct Timing {
    pub slow_s: f64,
    pub fast_s: f64,
    pub gain: f64,
}

/// Leaves the programs in the workshop, as `slow` and `fast`.
pub fn compare(workshop: &Workshop, pair: &Pair) -> Timing {
    for (name, version) in [("slow", &pair.slow), ("fast", &pair.fast)] {
        fs::copy(build::program(workshop, pair, version), workshop.path(name)).expect("a built program");
    }
    let runs = [(); RUNS].map(|()| {
        let [(slow_s, slow_output), (fast_s, fast_output)] = ["slow", "fast"].map(|name| run(workshop, name));
        assert_eq!(slow_output, fast_output, "the releases of {} print the same", pair.name);
        [slow_s, fast_s]
    });
    let [slow_s, fast_s] = [0, 1].map(|side| median(&runs.map(|run| run[side])));
    Timing { slow_s, fast_s, gain: slow_s / fast_s }
}

/// Its seconds of CPU time, and what it printed.
fn run(workshop: &Workshop, name: &str) -> (f64, String) {
    let output = workshop.path("output");
    let mut command = Command::new(workshop.path(name));
    command.current_dir(workshop.path("")).stdout(File::create(&output).expect("a writable folder"));
    match command.spawn().and_then(|child| wait::block_on(child.id() as Pid)) {
        Ok(Change::Exited { exit: Exit::Code(0), usage, .. }) => {
            (usage.total_ns() as f64 / 1e9, fs::read_to_string(output).expect("text"))
        }
        other => panic!("the {name} program failed: {other:?}"),
    }
}
