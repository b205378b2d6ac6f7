//! How often `whyslow bench` is wrong on a machine whose load comes and goes, beside hyperfine.
//!
//! In each trial hyperfine gets as many runs as whyslow took. It gives no verdict, so it is read in the two usual
//! ways: its "± σ" does not reach 1, or Welch's test on its times says so at 1%.

use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use whyslow_testkit::Workshop;

use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_least, at_most, spread};

/// The second does a tenth more work. Each takes 10 to 15 ms.
const COMMANDS: [&str; 2] = ["./steps 7", "./steps 7.7"];

struct Trial {
    /// Whyslow's, then hyperfine's read in each way: 1 for slower, -1 for faster.
    verdicts: [i32; 3],
    seconds: f64,
    runs: f64,
    detectable: f64,
}

fn trial(workshop: &Workshop, commands: [&str; 2], limit: &str) -> Trial {
    let start = Instant::now();
    let output = workshop.whyslow("", &format!("bench --json --time-limit {limit}")).args(commands).output();
    let ours: Value = serde_json::from_slice(&output.expect("whyslow starts").stdout).expect("JSON");
    let (seconds, runs) = (start.elapsed().as_secs_f64(), number(&ours, "/commands/0/runs"));
    let [first, second] = commands;
    let script = format!("hyperfine -w 1 -r {runs} --export-json peer '{first}' '{second}' >&2; cat peer");
    let peer: Value = serde_json::from_str(&workshop.shell(&script)).expect("JSON");
    let [means, deviations] =
        ["mean", "stddev"].map(|key| [0, 1].map(|side| number(&peer, &format!("/results/{side}/{key}"))));
    let ratio = means[0].max(means[1]) / means[0].min(means[1]);
    let beyond_deviation = ratio - 1.0 > ratio * (deviations[0] / means[0]).hypot(deviations[1] / means[1]);
    let variances = deviations.map(|deviation| deviation * deviation);
    let t = (means[1] - means[0]).abs() / ((variances[0] + variances[1]) / runs).sqrt();
    let freedom =
        (runs - 1.0) * (variances[0] + variances[1]).powi(2) / (variances[0].powi(2) + variances[1].powi(2));
    // The first terms of Student's two-sided 1% point in powers of 1 / freedom.
    let is_significant = t > 2.576 + 4.917 / freedom + 8.835 / (freedom * freedom);
    let sign = (means[1] - means[0]).signum() as i32;
    let verdict = &ours["comparisons"][0]["verdict"];
    Trial {
        verdicts: [
            i32::from(verdict == "slower") - i32::from(verdict == "faster"),
            sign * i32::from(beyond_deviation),
            sign * i32::from(is_significant),
        ],
        seconds,
        runs,
        detectable: 100.0 * number(&ours, "/comparisons/0/detectable"),
    }
}

/// Prints how many trials pass `test` for each reader, and returns whyslow's percentage.
fn count(what: &str, trials: &[Trial], test: fn(i32) -> bool) -> f64 {
    let [ours, deviation, welch] =
        [0, 1, 2].map(|reader| trials.iter().filter(|trial| test(trial.verdicts[reader])).count());
    println!(
        "{what}, of {}: whyslow {ours}; hyperfine {deviation} by its ± σ, {welch} by Welch's test",
        trials.len()
    );
    let each = |figure: fn(&Trial) -> f64| spread(&Vec::from_iter(trials.iter().map(figure)));
    println!(
        "  runs of each {}; seconds {}; detectable, % {}",
        each(|trial| trial.runs),
        each(|trial| trial.seconds),
        each(|trial| trial.detectable)
    );
    100.0 * ours as f64 / trials.len() as f64
}

pub fn run(workshop: &Workshop, trials: usize, board: &mut Scoreboard) {
    workshop.build("steps", "").build("fitful", "");
    let _load = workshop.start(Command::new(workshop.path("fitful")).current_dir(workshop.path("")));
    let same = Vec::from_iter((0..trials).map(|_| trial(workshop, [COMMANDS[0]; 2], "1.5s")));
    let alarms = count("Verdicts on a command against itself", &same, |verdict| verdict != 0);
    let planted = Vec::from_iter((0..trials.div_ceil(10)).map(|_| trial(workshop, COMMANDS, "20s")));
    let found = count("A tenth more work found", &planted, |verdict| verdict > 0);
    board.check("false verdicts, %", &[alarms], at_most(4.0));
    board.check("planted slowdowns found, %", &[found], at_least(90.0));
    let longest_s = planted.iter().map(|trial| trial.seconds).fold(0.0, f64::max);
    board.check("longest search for one, s", &[longest_s], at_most(60.0));
}
