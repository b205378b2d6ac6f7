//! Lookahead tells the truth about what ran, and harms nothing even when it never lets up.
#![cfg(target_arch = "x86_64")]

use std::process::Stdio;

use serde_json::Value;
use whyslow_testkit::{Access, Workshop, skip, wait_until};

use crate::{doctor_allows, stderr, workshop};

const CONSTANT_BURSTS: &str = "--lookahead 5000";

fn rows(shop: &Workshop, args: &str, key: &str) -> Vec<Value> {
    let json: Value = serde_json::from_str(&shop.text(&format!("report --json {args}"))).unwrap();
    json[key].as_array().unwrap().clone()
}

fn is_near(ratio: &Value, expected: f64) -> bool {
    (ratio["value"].as_f64().unwrap() / expected - 1.0).abs() < 0.05
}

#[test]
fn traces_show_trips_targets_and_strides() {
    let shop = workshop();
    shop.build("patterns", "-O1");
    for access in Access::ALL {
        let run = shop.record(access, "./patterns");
        assert!(
            run.json["run"]["paused_s"].as_f64() > Some(0.0)
                && run.json["lookahead"]["bursts"].as_u64() > Some(0)
        );

        let latch = &rows(&shop, "--branches --name sum_column", "branches")[0];
        assert_eq!(latch["trips"]["value"].as_f64().map(f64::round), Some(4096.0), "{access:?}: {latch}");
        let call = &rows(&shop, "--branches --kind call", "branches")[0];
        assert!(
            call["targets"][0]["function"] == "common" && is_near(&call["targets"][0]["share"], 0.75),
            "{access:?}: {call}"
        );
        assert_eq!(rows(&shop, "--paths", "paths")[0]["blocks"][0]["function"], "sum_column");

        let column = &rows(&shop, "--memory --opcode addsd --name sum_column", "memory")[0];
        assert!(
            column["stride"] == 128
                && column["data"][0]["name"] == "matrix"
                && is_near(&column["line_use"], 0.125),
            "{column}"
        );
        let scattered = &rows(&shop, "--memory --name wander", "memory")[0];
        assert!(
            scattered["pattern"] == "scattered" && scattered["data"][0]["name"] == "links",
            "{scattered}"
        );

        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let by_data = rows(
            &shop,
            &format!("--memory --data {},{}", text(&column["data_start"]), text(&column["data_end"])),
            "memory",
        );
        let start = u64::from_str_radix(&text(&column["address"])[2..], 16).unwrap();
        assert_eq!(by_data, rows(&shop, &format!("--memory --address {start:x},{:x}", start + 1), "memory"));
        assert_eq!(by_data.len(), 1);
        assert!(
            shop.text("annotate sum_column").contains("stride 128 in matrix")
                && shop.text("report --mix").contains("addsd")
        );
    }
}

#[test]
fn what_was_not_measured_says_why() {
    let shop = workshop();
    shop.build("nested", "");
    let off = shop.record(Access::Own, "--lookahead off ./nested");
    assert!(
        off.json["instructions"].is_null()
            && off.json["run"]["paused_s"] == 0.0
            && !off.warnings("turned off").is_empty()
    );
    let output = shop.run("", "report --memory");
    assert!(output.status.code() == Some(1) && stderr(&output).contains("turned off"));
    if !doctor_allows(&shop, "", "perf_event") {
        return skip("recording without ptrace needs perf_event");
    }
    let refused = shop.record_with(&mut shop.whyslow("refuse=ptrace", "record ./nested"));
    assert!(refused.self_share("leaf") > 0.5 && !refused.warnings("lookahead needs ptrace").is_empty());
}

#[test]
fn attaching_announces_the_pauses() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "ptrace_attach") {
        return skip("Yama forbids attaching");
    }
    let target = shop.start(&mut shop.build("nested", "").confined("", "./nested", "600"));
    let announces = |option: &str| {
        stderr(&shop.run("", &format!("record -p {} --duration 0.1 {option}", target.0.id())))
            .contains("will pause threads")
    };
    assert!(announces("") && !announces("--lookahead off"));
}

#[test]
fn constant_bursts_change_nothing() {
    let shop = workshop();
    shop.build("undisturbed", "").build("echo_server", "").build("lifecycle", "");
    for access in Access::ALL {
        for program in ["./undisturbed 0.4", "./echo_server 0.7"] {
            // Each fails on anything odd, and then so does the recording. On a busy machine a run can meet no burst.
            let record = || shop.record(access, &format!("{CONSTANT_BURSTS} {program}"));
            let has_burst = (0..10).any(|_| record().json["lookahead"]["bursts"].as_u64() > Some(0));
            assert!(has_burst, "{access:?} {program}");
        }
        let output = shop.run(access.limits(), &format!("record {CONSTANT_BURSTS} ./lifecycle 1.5"));
        let ending = (output.status.code(), String::from_utf8_lossy(&output.stdout));
        assert_eq!(ending, (Some(128 + 11), "signal 11 at 0x10\n".into()), "{access:?}: {}", stderr(&output));
    }
}

#[test]
fn a_kill_in_mid_pause_leaves_the_program_running() {
    for access in Access::ALL {
        let shop = workshop();
        let mut command = shop
            .build("nested", "")
            .whyslow(access.limits(), &format!("record {CONSTANT_BURSTS} ./nested 2"));
        let recorder = shop.start(command.stderr(Stdio::null()));
        let id = recorder.0.id() as i32;
        let program = whyslow_sys::procfs::children(id)[0];
        let is_held = || whyslow_sys::procfs::stat(program).unwrap().state == b't';
        // The sampler's own stops are far too short to be seen twice running.
        wait_until("it is paused", || {
            let was_held = is_held();
            std::thread::sleep(std::time::Duration::from_millis(2));
            was_held && is_held()
        });
        drop(recorder);
        wait_until("the program has finished", || shop.path("finished").exists());
    }
}
