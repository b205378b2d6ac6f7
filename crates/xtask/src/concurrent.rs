//! The diagnosis of waiting, on programs that were written with no sight of the code.

use serde_json::Value;
use whyslow_testkit::{Access, Workshop};

use crate::findings::describe;
use crate::layouts::{bare, build, labels};
use crate::scoreboard::{Scoreboard, at_least, percent};

const ABOUT_WAITING: [&str; 5] = ["lock-wait", "serial-section", "io-wait", "spin-wait", "blocked-executor"];

/// Of the first finding: a lock's holder, or the function that holds the others up. A healthy program has none on waiting.
pub fn run(workshop: &Workshop, names: &[String], board: &mut Scoreboard) {
    let (folder, mut right) = (crate::root().join("suites/concurrent"), Vec::new());
    for row in labels(&folder).iter().filter(|row| names.is_empty() || names.contains(&row[0])) {
        let run = workshop.record(Access::Own, &build(workshop, &folder.join(&row[0])));
        let (findings, first) = (run.list("findings"), run.list("findings").first().unwrap_or(&Value::Null));
        let is_labelled = |place: &Value| {
            row[2].split(',').any(|name| place["function"].as_str().map(bare) == Some(name.trim()))
        };
        right.push(match &*row[1] {
            "lock-wait" => first["cause"] == "lock-wait" && is_labelled(&first["holder"]),
            "bottleneck" => {
                first["cause"] != "lock-wait" && (is_labelled(first) || is_labelled(&first["innermost"]))
            }
            _ => !findings.iter().any(|finding| ABOUT_WAITING.iter().any(|cause| finding["cause"] == *cause)),
        });
        if right.last() == Some(&false) {
            println!(
                "     {}: wanted {} in {}, got [{}], held by {}",
                row[0],
                row[1],
                row[2],
                describe(&run),
                first["holder"]["function"]
            );
        }
    }
    board.check(
        "programs with the right diagnosis, %",
        &[percent(&right, |is_right| *is_right)],
        at_least(85.0),
    );
}
