//! `whyslow diff` on changes whose truth is known.

use serde_json::Value;
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_least};

const STAGES: [&str; 4] = ["mix", "scatter", "divide", "scan"];

fn diff(workshop: &Workshop, before: &str, after: &str) -> Value {
    workshop.text(&format!("record {before}"));
    workshop.text(&format!("record {after}"));
    serde_json::from_str(&workshop.text("diff --json")).expect("JSON")
}

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let percent = |passes: usize, all: usize| [100.0 * passes as f64 / all as f64];
    workshop.build("stages", "");
    // 0 doubles none of them.
    let names_only = |doubled: &usize| {
        workshop.shell(&format!("cc -O2 -g -DMOVED -DDOUBLED={doubled} stages.c -o rebuilt"));
        let json = diff(workshop, "./stages", "./rebuilt");
        let rows = json["changed"].as_array().into_iter().flatten();
        let named = Vec::from_iter(rows.filter_map(|row| row["name"].as_str()));
        let wanted = Vec::from_iter(doubled.checked_sub(1).map(|stage| STAGES[stage]));
        if named != wanted {
            println!("doubled {wanted:?}, and it named {}", json["changed"]);
        }
        named == wanted
    };
    let right = (0..runs).flat_map(|_| 1..=STAGES.len()).filter(names_only).count();
    board.check(
        "only the doubled function is named, %",
        &percent(right, runs * STAGES.len()),
        at_least(90.0),
    );
    let right = (0..runs).map(|_| 0).filter(names_only).count();
    board.check("none is named if only addresses moved, %", &percent(right, runs), at_least(90.0));

    for step in ["1-textbook", "2-interchanged"] {
        let source = crate::root().join(format!("examples/matmul/{step}.c"));
        workshop.shell(&format!("cc -O2 -g -fno-tree-vectorize '{}' -o {step}", source.display()));
    }
    let says_so = |_: &usize| {
        let json = diff(workshop, "./1-textbook", "./2-interchanged");
        println!("{} memory {}", json["verdict"], json["topdown"]["memory_bound"]);
        json["verdict"] == "faster"
            && workshop.text("diff").replace('\n', " ").contains("Memory stalls went.")
    };
    let right = (0..runs).filter(says_so).count();
    board.check("memory stalls went with the interchange, %", &percent(right, runs), at_least(90.0));
}
