//! The system monitor, and the timers. Its cost, and the causes of phases, are in `cargo xtask system`.

use serde_json::Value;
use whyslow_testkit::Access;

use crate::{stderr, workshop};

#[test]
fn a_spike_can_be_selected_and_explained() {
    let shop = workshop();
    shop.build("phases", "");
    let report =
        |args: &str| serde_json::from_str::<Value>(&shop.text(&format!("report --json {args}"))).unwrap();
    let explains_spike = |_| {
        shop.record(Access::Unprivileged, "--lookahead off ./phases 0.5");
        let system = &report("--system")["system"];
        let faults = &system["program"]["page_faults"];
        assert!(
            faults["points"].as_array().unwrap().len() > 1
                && system["machine"]["busy"]["peak"].as_f64() > Some(0.0)
        );
        let spike = report(&format!("--time {},{}", faults["peak_start_s"], faults["peak_end_s"]));
        spike["kernel"].as_array().unwrap().iter().any(|row| row["caller"]["function"] == "touch")
    };
    // An ordinary user's kernel time is inferred, and on a busy machine it can miss one short interval.
    assert!((0..4).any(explains_spike));
    assert!(shop.text("report --system").contains("page faults"));
}

#[test]
fn a_limit_outside_the_cpu_is_said_first() {
    let text = stderr(&workshop().run("", "sleep 1"));
    assert!(text.split("\n\n").nth(1).unwrap().starts_with("The limit is "), "{text}");
}

#[test]
fn stat_shows_the_monitor_in_each_interval() {
    let shop = workshop();
    let text = stderr(&shop.run("", "stat -I 100 -e task-clock sleep 0.5"));
    assert!(text.contains("program: ") && text.contains("memory available"), "{text}");
    let json: Value = serde_json::from_slice(&shop.run("", "stat -I 100 --json sleep 0.5").stderr).unwrap();
    assert!(json["system"][0]["machine"]["available"].as_f64() > Some(0.0));
}

#[test]
fn doctor_lists_the_timers() {
    let json: Value = serde_json::from_slice(&workshop().run("", "doctor --json").stdout).unwrap();
    let timer =
        |name: &str| json["timers"].as_array().unwrap().iter().find(|timer| timer["name"] == name).unwrap();
    let (fine, coarse) = (timer("CLOCK_MONOTONIC"), timer("CLOCK_MONOTONIC_COARSE"));
    assert!(
        fine["cost_s"].as_f64() > Some(0.0)
            && fine["cpus_agree"] != false
            && fine["range_s"].as_f64() > Some(9e9)
    );
    assert!(
        coarse["step_s"].as_f64() >= Some(5e-4) && timer("CLOCK_THREAD_CPUTIME_ID")["cpus_agree"].is_null()
    );
}
