//! Live sampling of a hardware event, through a real kernel driver, in the emulated guest.

use serde_json::Value;

use super::{Guest, Outcome};
use crate::scoreboard::{Scoreboard, at_most};

/// Each is a name, how it is run, and the samples a second that it should take, if it is calibrated.
const CASES: [(&str, &str, Option<f64>); 5] = [
    ("calibrated", "whyslow record -e cycles three_to_one 3e7", Some(1000.0)),
    ("calibrated to -F 200", "whyslow record -e cycles -F 200 three_to_one 6e7", Some(200.0)),
    ("-c 1000000", "whyslow record -e cycles -c 1000000 three_to_one 3e7", None),
    (
        "unprivileged, in a child",
        "su nobody -c \"whyslow record -e cycles sh -c 'three_to_one 3e7; true'\"",
        Some(1000.0),
    ),
    ("with no options", "whyslow record three_to_one 6e7", None),
];

fn number(json: &Value) -> f64 {
    json.as_f64().unwrap_or(f64::NAN)
}

pub fn run(board: &mut Scoreboard) {
    let report = "whyslow report --event cycles --json; rm whyslow.data";
    let setup = "chmod 777 /tmp; echo 2 > /proc/sys/kernel/perf_event_paranoid";
    let mut commands: Vec<_> =
        CASES.iter().map(|(_, record, _)| format!("{setup}; {record}; {report}")).collect();
    commands.push(format!("whyslow record -e '{{cycles,instructions}},r3' three_to_one 3e7; {report}"));
    let outcomes = Guest::prepare().with_program("three_to_one").run(&commands);
    let parse =
        |outcome: &Outcome| serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    let reports: Vec<Value> = outcomes.iter().map(parse).collect();
    for ((name, _, rate_hz), report) in CASES.iter().zip(&reports) {
        let share = |function: &str| {
            let row =
                report["functions"].as_array().into_iter().flatten().find(|row| row["name"] == function);
            row.map_or(0.0, |row| number(&row["self_share"]))
        };
        let larger = 100.0 * share("three_parts") / (share("three_parts") + share("one_part"));
        board.check(&format!("{name}: the larger loop, %"), &[larger], 73.0..=77.0);
        if let Some(rate_hz) = rate_hz {
            let cpu_s = number(&report["run"]["user_s"]) + number(&report["run"]["system_s"]);
            board.check(
                &format!("{name}: samples a second"),
                &[number(&report["samples"]["total"]) / cpu_s],
                rate_hz / 2.0..=rate_hz * 2.0,
            );
        }
    }
    let grouped = &reports[CASES.len()];
    // The emulator takes a cycle for each instruction.
    board.check(
        "a group: IPC of the larger loop",
        &[number(&grouped["functions"][0]["ratios"]["IPC"]["value"])],
        0.9..=1.1,
    );
    let is_silent = !grouped["warnings"].to_string().contains("r3 counted nothing");
    board.check("dead counters that go unreported", &[u8::from(is_silent).into()], at_most(0.0));
}
