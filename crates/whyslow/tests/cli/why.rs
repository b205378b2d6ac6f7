//! Top-down from the model, findings and lessons. How often they are right is in `cargo xtask examples`.

use std::fs;

use serde_json::Value;
use whyslow_testkit::{Access, Workshop};

use crate::{stderr, workshop};

const LEVEL_1: [&str; 5] = ["frontend_bound", "bad_speculation", "backend_bound", "retiring", "unexplained"];

fn json(shop: &Workshop, command: &str) -> Value {
    serde_json::from_str(&shop.text(&format!("{command} --json"))).unwrap()
}

fn finding<'a>(report: &'a Value, cause: &str) -> &'a Value {
    let found =
        report["findings"].as_array().and_then(|all| all.iter().find(|finding| finding["cause"] == cause));
    found.unwrap_or_else(|| panic!("no {cause} in {}", report["findings"]))
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_model_divides_the_time_and_blames_the_right_instructions() {
    let shop = workshop();
    let run = shop.build("branchy", "").record(Access::Own, "./branchy shuffled");
    let topdown = &run.function("sum_large")["topdown"];
    let sum: f64 = LEVEL_1.iter().filter_map(|key| topdown[key].as_f64()).sum();
    assert!((sum - 1.0).abs() < 1e-6 && run.json["topdown"]["source"] == "model", "{topdown}");
    assert!(topdown["bad_speculation"].as_f64() > topdown["memory_bound"].as_f64(), "{topdown}");

    let annotation = json(&shop, "annotate sum_large");
    let mispredicted = annotation["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|instruction| instruction["modelled"]["mispredicts_per_execution"].as_f64() > Some(0.3));
    let sources: Vec<_> =
        mispredicted.map(|instruction| instruction["source"].as_str().unwrap().trim()).collect();
    assert_eq!(sources, ["if (values[index] >= 128) {"]);
    assert!(shop.text("report --topdown").contains("bad speculation"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn bad_core_parameters_are_refused_before_the_program_starts() {
    let shop = workshop();
    for (text, complaint) in [
        ("windows 64", "`windows` is not a parameter"),
        ("window many", "`window` is `many`"),
        ("width 0", "`width` is `0`"),
        ("alu 1 @nowhere", "`@nowhere`"),
        ("like pentium", "there are generic"),
    ] {
        fs::write(shop.path("core.txt"), text).unwrap();
        let output = shop.whyslow("", "touch ran").env("WHYSLOW_CORE", "core.txt").output().unwrap();
        assert!(stderr(&output).contains(complaint), "{text}: {}", stderr(&output));
        assert!(output.status.code() == Some(125) && !shop.path("ran").exists());
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn an_unoptimized_build_is_found_without_lookahead() {
    let shop = workshop();
    for (flags, is_unoptimized) in [("-O0", true), ("-O2", false)] {
        shop.build("split", flags).record(Access::Own, "--lookahead off ./split 0.6");
        // With a filter, time in the queue for a CPU does not count.
        let report = json(&shop, "report --name compute");
        assert!(report["topdown"].is_null());
        if is_unoptimized {
            let found = finding(&report, "unoptimized-build");
            assert!(found["function"] == "compute" && found["file"].as_str().unwrap().ends_with("split.c"));
            assert!(
                ["speedup_low", "speedup_if_fixed", "speedup_high"]
                    .map(|key| found[key].as_f64().unwrap())
                    .is_sorted()
                    && found["speedup_low"].as_f64() > Some(1.0)
                    && found["advice"].as_str().unwrap().contains("-O2")
            );
        } else {
            assert!(!report["findings"].to_string().contains("unoptimized-build"));
        }
    }
}

#[test]
fn a_sleep_is_a_finding_and_an_instant_is_too_little_evidence() {
    let shop = workshop();
    let run = shop.record(Access::Own, "sleep 1");
    assert!(finding(&run.json, "io-wait")["advice"].as_str().unwrap().contains("sleep"));
    assert!(shop.text("report --findings").contains("io-wait"));

    let report = json(&shop, "report --time 0,1ms");
    assert!(
        report["findings"].is_null() && report["verdict"].as_str().unwrap().contains("too little evidence")
    );
}

#[test]
fn every_cause_has_a_lesson_with_a_before_and_an_after() {
    let shop = workshop();
    let list = shop.text("explain");
    for cause in whyslow_analysis::Cause::ALL.iter().map(|cause| cause.id()) {
        let lesson = shop.text(&format!("explain {cause}"));
        assert!(list.contains(cause) && lesson.contains("Before") && lesson.contains("After"), "{cause}");
    }
    let output = shop.run("", "explain false-shareing");
    assert!(output.status.code() == Some(2) && stderr(&output).contains("false-sharing"));
}
