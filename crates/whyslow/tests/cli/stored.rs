//! The files in `tests/profiles` must open whole in every later build. They are never recorded again.
//!
//! `facts.json` has, for each, the size of each of its tables, and values that its report must have.

use std::fs;

use serde_json::{Value, json};
use whyslow_profile::Profile;
use whyslow_testkit::Workshop;

use crate::exports::with_stored_profile;
use crate::perf_data::json_of;
use crate::workshop;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/profiles");

/// With all of them in its folder `stored`.
pub fn with_all() -> (Workshop, Vec<String>) {
    let shop = workshop();
    std::os::unix::fs::symlink(FOLDER, shop.path("stored")).unwrap();
    let names = shop.shell("cd stored; ls *.data").lines().map(String::from).collect();
    (shop, names)
}

fn sizes(profile: &Profile) -> Value {
    macro_rules! sizes {
        ($($table:ident)*) => { json!({$(stringify!($table): profile.$table.len()),*}) };
    }
    let mut sizes = sizes!(modules locations stacks files functions waits code source operations blocks bursts delays
        data_names intervals call_paths regions instances region_totals unrecorded);
    sizes.as_object_mut().unwrap().retain(|_, size| *size != 0);
    sizes
}

#[test]
fn each_opens_whole() {
    let (shop, names) = with_all();
    let facts: Value = serde_json::from_str(include_str!("../profiles/facts.json")).unwrap();
    assert_eq!(names.len(), facts.as_object().unwrap().len());
    for name in names {
        if name.starts_with("format") {
            let profile = whyslow_profile::read(fs::File::open(shop.path("stored").join(&name)).unwrap());
            assert_eq!(sizes(&profile.unwrap()), facts[&name]["tables"], "{name}");
        }
        for (options, values) in facts[&name]["report"].as_object().unwrap() {
            let report = json_of(&shop, &format!("report stored/{name} {options}"));
            assert_eq!(report["run"]["complete"], true, "{name}");
            for (pointer, value) in values.as_object().unwrap() {
                assert_eq!(report.pointer(pointer), Some(value), "{name} {options}: {pointer}");
            }
        }
    }
}

#[test]
fn the_first_keeps_its_waits_bursts_and_source() {
    let shop = with_stored_profile();
    let run = shop.recorded();
    assert!(run.self_share("spin") > 0.9 && run.waited("lock", &["take_lock", "main"]) > 0.15);
    assert!(run.json["lookahead"]["bursts"] == 8 && run.json["instructions"]["value"].is_number());
    assert!(shop.text("annotate spin --json").contains("BURN(duration)"));
}

#[test]
fn merging_keeps_labels_and_says_what_it_leaves_out() {
    let (shop, _) = with_all();
    let report = json_of(&shop, "report stored/format-1-model.data --by host,service,version");
    let row = &report["rows"][0];
    assert_eq!([&row["host"], &row["service"], &row["version"]], ["example", "demo", "1.0"]);
    let warnings = |files: &str| json_of(&shop, &format!("report {files}"))["warnings"].to_string();
    let both = warnings("stored/format-1-calls.data stored/format-1-regions.data");
    assert!(both.contains("own report: call counts, marked regions, the system monitor."), "{both}");
    assert!(!warnings("stored/format-1-calls.data --by host").contains("Too few samples"));
}

#[test]
fn exports_of_exact_calls_have_their_times() {
    let (shop, _) = with_all();
    let report = json_of(&shop, "report stored/format-1-calls.data");
    let [own_s, waited_s] = ["self_s", "wait_s"].map(|key| {
        report["calls"].as_array().unwrap().iter().filter_map(|row| row[key].as_f64()).sum::<f64>()
    });
    let exported =
        |options: &str| shop.text(&format!("export stored/format-1-calls.data --format {options}"));
    let folded_s = |options: &str| crate::exports::folded_sum(&exported(options), "");
    assert!((folded_s("folded") - (own_s - waited_s)).abs() < 1e-6);
    assert!(waited_s > 0.0 && (folded_s("folded --waits") - waited_s).abs() < 1e-6);
    assert!((crate::exports::firefox_sum(&exported("firefox")) - (own_s - waited_s)).abs() < 1e-6);
}
