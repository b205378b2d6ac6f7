//! whyslow as its users run it, on the programs in `crates/testkit/programs`.
//!
//! These assert what must hold on any machine under any load. Shares to within points are in `cargo xtask accuracy`.

mod access;
mod bad_input;
mod bench;
mod brief;
mod calls;
mod causes;
mod counters;
mod debug_info;
mod diff;
mod events;
mod exports;
mod files;
mod fleet;
mod foreign;
mod go;
mod harm;
mod heap;
mod installing;
mod lookahead;
mod mcp;
mod moved_code;
mod page;
mod perf_data;
mod pull_request;
mod readme;
mod recording;
mod regions;
mod repeat;
mod reports;
mod runtimes;
mod stacks;
mod stat;
mod stored;
mod strain;
mod symbols;
mod system;
mod toolchains;
mod trust;
mod tui;
mod why;

use std::process::Output;

use whyslow_testkit::Workshop;

fn workshop() -> Workshop {
    Workshop::new(env!("CARGO_BIN_EXE_whyslow"))
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Whether `whyslow doctor`, under `limits`, passes the check `id`.
fn doctor_allows(workshop: &Workshop, limits: &str, id: &str) -> bool {
    doctor_check(workshop, limits, id)["ok"] == true
}

fn doctor_check(workshop: &Workshop, limits: &str, id: &str) -> serde_json::Value {
    let json: serde_json::Value =
        serde_json::from_slice(&workshop.run(limits, "doctor --json").stdout).unwrap();
    json["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).unwrap().clone()
}
