//! `whyslow export`. `cargo xtask page` has the viewers themselves read what it writes.

use std::fs;

use serde_json::Value;
use whyslow_testkit::{Access, Workshop};

use crate::{stderr, workshop};

pub fn with_stored_profile() -> Workshop {
    let shop = workshop();
    fs::write(shop.path("whyslow.data"), include_bytes!("../profiles/format-1.data")).unwrap();
    shop
}

/// In seconds, of the stacks that contain `part`.
pub fn folded_sum(folded: &str, part: &str) -> f64 {
    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
    folded.lines().filter(|line| line.contains(part)).map(weight).sum::<f64>() / 1e9
}

/// In seconds.
pub fn firefox_sum(export: &str) -> f64 {
    let export: Value = serde_json::from_str(export).unwrap();
    let threads = export["threads"].as_array().unwrap();
    let weights = threads.iter().flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
    weights.filter_map(Value::as_f64).sum::<f64>() / 1e3
}

#[test]
fn exports_have_the_reports_totals() {
    let shop = with_stored_profile();
    let run = shop.recorded();
    let folded = shop.text("export --format folded");
    let total = folded_sum(&folded, "");
    let share = run.function("spin")["total_share"].as_f64().unwrap();
    assert!((folded_sum(&folded, ";spin") / total - share).abs() < 1e-9, "{folded}");

    let waits = shop.text("export --format folded --waits");
    assert!((folded_sum(&waits, "[waiting for a lock") - run.waited("lock", &[])).abs() < 1e-6, "{waits}");
    assert!(folded_sum(&shop.text("export --format folded --time 0,0.1"), "") < total / 2.0);

    assert!((firefox_sum(&shop.text("export --format firefox")) - total).abs() < 1e-6);
}

#[test]
fn a_name_cannot_add_frames_or_lines_to_folded_stacks() {
    let shop = workshop();
    shop.shell(
        "cc -O2 -g nested.c -o nested; objcopy -g --redefine-sym \"leaf=$(printf 'a;b\\nc 7')\" nested",
    );
    shop.record(Access::Own, "./nested");
    let folded = shop.text("export --format folded");
    assert!(folded.contains(";a:b\u{fffd}c_7 ") && folded.lines().all(|line| line.contains(';')), "{folded}");
}

#[test]
fn an_export_never_replaces_a_profile() {
    let shop = with_stored_profile();
    for (target, cause) in
        [("whyslow.data", "it is a profile"), (".", "a folder"), ("no/x", "does not exist")]
    {
        let output = shop.run("", &format!("export --format pprof -o {target}"));
        assert!(output.status.code() == Some(1) && stderr(&output).contains(cause), "{}", stderr(&output));
    }
    assert_eq!(shop.recorded().json["samples"]["total"], 405);
}
