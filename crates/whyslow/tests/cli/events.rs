//! `record -e`, on the kernel's own events, which every machine has. `cargo xtask sampling` has the hardware's.

use serde_json::Value;
use whyslow_testkit::{Access, skip};

use crate::{doctor_allows, stderr, workshop};

#[test]
fn each_event_triggers_its_own_samples() {
    let shop = workshop();
    shop.build("three_to_one", "");
    for access in [Access::Own, Access::Unprivileged] {
        if !doctor_allows(&shop, access.limits(), "perf_event") {
            return skip("perf_event is not allowed here");
        }
        let run = shop.record(access, "-e page-faults/period=1/,cpu-clock ./three_to_one 3e7 20");
        let samples = |function: &str, event: usize| {
            run.function(function)["events"][event]["samples"].as_u64().unwrap()
        };
        assert!(run.profile.samples.is_empty() && samples("three_parts", 1) > 0);
        if run.json["samples"]["lost"] == 0 {
            // Each function may fault its own code in too.
            assert!(
                (60..63).contains(&samples("touch_many", 0)) && (20..23).contains(&samples("touch_few", 0))
            );
        }
        assert!(samples("three_parts", 0) <= 1, "faults were spread over time");
        let report: Value =
            serde_json::from_str(&shop.text("report --event page-faults --name touch_ --memory --json"))
                .unwrap();
        assert_eq!(report["functions"][0]["main_caller"], "main");
        assert_eq!(report["memory"][0]["data"][0]["name"], "[anonymous]");
        assert_eq!(report["events"][0]["skid"], "none");
        std::fs::remove_file(shop.path("whyslow.data")).unwrap();
    }
}

#[test]
fn an_event_that_cannot_be_sampled_stops_the_run_with_a_reason() {
    let shop = workshop();
    let check = |limits: &str, options: &str, status: i32, cause: &str| {
        let output = shop.run(limits, &format!("record {options} touch ran"));
        assert!(
            stderr(&output).contains(cause) && output.status.code() == Some(status),
            "{options}: {}",
            stderr(&output)
        );
        assert!(!shop.path("ran").exists() && !shop.path("whyslow.data").exists());
    };
    check("", "-e cycels", 125, "cycles");
    check("", "-e page-faults -b", 125, "processor's own events");
    check("", "-e page-faults --sampler ptrace", 2, "perf_event");
    check("", "-e page-faults --lookahead 20", 2, "lookahead");
    check("refuse=perf", "-e page-faults", 125, "perf_event");
}
