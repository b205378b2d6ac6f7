//! Phases whose causes are known, and what the monitor and the region markers cost.

use whyslow_testkit::{Access, Workshop};

use crate::scoreboard::{Scoreboard, at_least, at_most, spread};

/// The activity, the function and the first cause of each.
const PHASES: [[&str; 3]; 3] = [
    ["page faults", "touch", "page-faults"],
    ["computing", "compute", "dependency-chain"],
    ["disk", "save", "io-wait"],
];

/// The temporary folder must be on a disk.
pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    workshop.build("phases", "").build("threads", "").build("marked", "-ldl");
    let cost = |json: &serde_json::Value| 100.0 * json["system"]["monitor_cost"].as_f64().unwrap_or(f64::NAN);
    for access in Access::ALL {
        let (mut right, mut costs) = (0, Vec::new());
        for _ in 0..runs {
            let run = workshop.record(access, "./phases 1.5");
            let phases = run.list("phases").iter();
            let keys =
                phases.map(|phase| [&phase["activity"], &phase["function"], &phase["findings"][0]["cause"]]);
            let found: Vec<_> = keys.map(|keys| keys.map(|key| key.as_str().unwrap_or("none"))).collect();
            if found == PHASES {
                right += 1
            } else {
                println!("     {found:?}")
            }
            costs.push(cost(&run.json));
        }
        board.check(
            &format!("runs with the three phases and causes, {access:?}"),
            &[f64::from(right)],
            at_least(runs as f64),
        );
        board.check(&format!("monitor, % of a core, {access:?}"), &costs, at_most(0.5));
    }
    let costs: Vec<_> =
        (0..runs).map(|_| cost(&workshop.record(Access::Own, "./threads 200 0.03").json)).collect();
    board.check("monitor, % of a core, 200 busy threads", &costs, at_most(0.5));

    let folder = crate::root().join("crates/regions").display().to_string();
    workshop.shell(&format!(
        "rustc -O --edition 2024 --crate-type rlib --crate-name whyslow_regions '{folder}/src/lib.rs'
         rustc -O --edition 2024 --extern whyslow_regions -L . '{folder}/examples/lookups.rs'"
    ));
    for (language, command) in [("C", "./marked cost"), ("Rust", "./lookups")] {
        let ns = |printed: String| printed.trim().parse().expect("a number");
        let alone: Vec<_> = (0..runs).map(|_| ns(workshop.shell(command))).collect();
        board.check(&format!("a region without whyslow, ns, {language}"), &alone, at_most(5.0));
        let recorded: Vec<_> = (0..runs)
            .map(|_| ns(workshop.record(Access::Own, &format!("--lookahead off {command}")).stdout))
            .collect();
        println!("     while recording: {}", spread(&recorded));
    }
}
