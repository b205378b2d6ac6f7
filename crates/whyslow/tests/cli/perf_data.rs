//! perf.data files: real ones from the shared test data, and made-up ones whose truth is known.

use std::fs;

use serde_json::{Value, json};
use whyslow_testkit::{MadeSample, PerfData, Workshop, shared_data};

use crate::{stderr, workshop};

pub const BUILD_ID: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];
pub const CYCLES: (u64, u64) = (0, 0);
pub const INSTRUCTIONS: (u64, u64) = (0, 1);
pub const CACHE_MISSES: (u64, u64) = (0, 3);
pub const BRANCH_MISSES: (u64, u64) = (0, 5);
pub const LOADS: (u64, u64) = (4, 0x1cd);
const L1_LOADS: (u64, u64) = (3, 0);
/// Data sources: a load, and the number of its level.
pub const FROM_L1: u64 = 2 | 1 << 33;
pub const FROM_MEMORY: u64 = 2 | 13 << 33;
pub const FROM_REMOTE_MEMORY: u64 = FROM_MEMORY | 1 << 37;
pub const FROM_WRITER: u64 = 2 | 3 << 33 | 0x10 << 19;

pub fn json_of(shop: &Workshop, args: &str) -> Value {
    serde_json::from_str(&shop.text(&format!("{args} --json"))).unwrap()
}

pub fn list(json: &Value) -> &[Value] {
    json.as_array().unwrap_or_else(|| panic!("no list: {json}"))
}

pub fn at(name: &str) -> MadeSample<'_> {
    MadeSample { at: name, ..MadeSample::default() }
}

/// A link, since the words of a command are split at spaces.
pub fn shop_with_real_files() -> Option<Workshop> {
    let (folder, shop) = (shared_data("perf-data")?.canonicalize().ok()?, workshop());
    std::os::unix::fs::symlink(folder, shop.path("real")).unwrap();
    Some(shop)
}

#[test]
fn every_real_file_has_the_samples_and_mispredicts_that_are_listed() {
    let Some(shop) = shop_with_real_files() else { return };
    let listing = fs::read_to_string(shop.path("real/FILES.tsv")).unwrap();
    let number = |text: &str| text.replace(',', "").parse::<u64>().ok();
    for row in listing.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        let (file, report) = (row[0], json_of(&shop, &format!("report real/{}", row[0])));
        let samples = report["samples"]["total"].as_u64().unwrap();
        assert!(
            row[10].split(' ').next().and_then(number).map_or(samples > 0, |listed| listed == samples),
            "{file}: {samples}"
        );
        if let Some((before, _)) = row[12].split_once(" mispredicted") {
            assert_eq!(
                report["branch_records"]["mispredicted"].as_u64(),
                before.rsplit(' ').next().and_then(number),
                "{file}"
            );
        }
        assert_eq!(report["run"]["complete"], true, "{file}");
        assert_eq!(
            report["warnings"].to_string().contains("trace is skipped"),
            row[12].contains("Intel PT"),
            "{file}"
        );
    }
}

#[test]
fn real_records_fill_the_views() {
    let Some(shop) = shop_with_real_files() else { return };
    let branches = json_of(&shop, "report real/quipper/perf.data.branch-4.14 --branches");
    assert_eq!(
        list(&branches["branches"]).iter().filter_map(|row| row["mispredicted"].as_u64()).sum::<u64>(),
        21
    );
    for view in ["blocks", "paths"] {
        let report = json_of(&shop, &format!("report real/autofdo/propeller_sample_1.perfdata1 --{view}"));
        assert!(report[view][0]["module"] != "[unknown]" && report[view][0]["cycles"].as_f64() > Some(1.0));
    }
    // The figures are those of `perf mem report`.
    let memory = json_of(&shop, "report real/quipper/perf.data.weight_struct --memory --min-latency 200");
    let rows = list(&memory["memory"]).iter().map(|row| &row["served"]);
    let rows: Vec<_> = rows
        .map(|served| {
            json!([served["mean_latency_cycles"], served["levels"][0]["level"], served["tlb_misses"]])
        })
        .collect();
    assert_eq!(
        rows,
        [json!([249.0, "fill buffer", 0.0]), json!([240.0, "L3", 1.0]), json!([225.0, "fill buffer", 0.0])]
    );
}

#[test]
fn only_the_binary_that_ran_gives_names() {
    let shop = workshop();
    let name = |build_id: &[u8], options: &str| {
        PerfData::new(&shop, &[CYCLES], build_id).add(200, at("add_left")).write(&shop);
        shop.shell("mkdir -p root/srv/elsewhere; cp places root/srv/elsewhere");
        let report = json_of(&shop, &format!("report {options}"));
        let name = report["functions"][0]["name"].as_str().unwrap().to_owned();
        assert_eq!(report["warnings"].to_string().contains("--symfs"), name != "add_left");
        assert!(report["run"]["user_s"].is_null(), "cycles are not seconds");
        name
    };
    assert!(name(&BUILD_ID, "").starts_with("places+0x"));
    assert!(name(&[9; 8], "--symfs root").starts_with("places+0x"));
    assert_eq!(
        [name(&BUILD_ID, "--symfs root"), name(&BUILD_ID, "--symfs ."), name(&[], "--symfs .")],
        ["add_left"; 3]
    );
    assert_eq!(shop.run("", "report --symfs missing").status.code(), Some(2));
}

#[test]
fn source_that_was_edited_since_is_not_quoted() {
    let shop = workshop();
    PerfData::new(&shop, &[CYCLES], &BUILD_ID).add(200, at("add_left")).write(&shop);
    // With --symfs, source is looked for below that folder too.
    shop.shell("mkdir -p root$PWD; cp -p places root; cp -p places.c root$PWD");
    let annotate = || shop.text("annotate add_left --symfs root --json");
    assert!(annotate().contains("tallies[0]++"));
    shop.shell("touch -d @1000 root/places");
    assert!(!annotate().contains("tallies[0]++") && annotate().contains("places.c is newer than the binary"));
}

#[test]
fn a_stream_may_be_piped_in_and_cut() {
    let shop = workshop();
    PerfData::new(&shop, &[CYCLES], &BUILD_ID).add(200, at("add_left")).write(&shop);
    let report =
        shop.shell(&format!("head -c -10 perf.data | '{}' report -i -", env!("CARGO_BIN_EXE_whyslow")));
    assert!(report.contains("199 samples") && report.contains("cut short"), "{report}");
}

#[test]
fn each_event_keeps_its_own_samples() {
    let shop = workshop();
    let sample = |event: u64, name: &'static str, period: u64| MadeSample { event, period, ..at(name) };
    PerfData::new(&shop, &[CYCLES, INSTRUCTIONS, CACHE_MISSES], &BUILD_ID)
        .add(300, sample(0, "scan_load", 1000))
        .add(50, sample(0, "add_left", 2000))
        .add(30, sample(1, "scan_load", 5000))
        .add(5, sample(1, "add_left", 5000))
        .add(20, sample(2, "add_right", 7))
        .write(&shop);
    let report = json_of(&shop, "report --symfs . --by line");
    assert_eq!(report["samples"]["total"], 405);
    let row = |row: &Value| {
        json!([row["name"], row["self_share"], row["events"][2]["count"], row["ratios"]["IPC"]["value"]])
    };
    let expected = [
        json!(["scan", 0.75, 0.0, 0.5]),
        json!(["add_left", 0.25, 0.0, null]),
        json!(["add_right", 0.0, 140.0, null]),
    ];
    assert_eq!(list(&report["functions"]).iter().map(row).collect::<Vec<_>>(), expected);
    assert_eq!(list(&report["rows"]).last().unwrap()["events"][2]["share"], 1.0);
    assert_eq!(json_of(&shop, "report --symfs . --event cache-misses")["functions"][0]["name"], "add_right");
    assert_eq!(json_of(&shop, "annotate scan --symfs .")["instructions"][1]["ratios"]["IPC"]["value"], 0.5);
    assert!(shop.text("report --symfs .").contains("cache-misses"));
    assert!(
        stderr(&shop.run("", "report --event page-faults"))
            .contains("it has cycles, instructions, cache-misses")
    );
}

/// Each pass through `scan` skips the count, or does not, as these say.
pub fn passes(skips: &[bool]) -> Vec<(&'static str, &'static str, bool, u64)> {
    let pass = |skips: &bool| {
        skips.then_some(("scan_skip", "scan_next", true, 20)).into_iter().chain([(
            "scan_loop",
            "scan_load",
            false,
            2,
        )])
    };
    [("scan_loop", "scan_load", false, 0)].into_iter().chain(skips.iter().flat_map(pass)).collect()
}

#[test]
fn branch_records_tell_what_was_not_taken_too() {
    let shop = workshop();
    let mut file = PerfData::new(&shop, &[CYCLES, CACHE_MISSES], &BUILD_ID);
    file.add(
        100,
        MadeSample {
            branches: passes(&[false, false, true, false, false, false, true, false, false]),
            ..at("scan_load")
        },
    );
    file.add(10, MadeSample { event: 1, branches: passes(&[true]), ..at("scan_test") }).write(&shop);
    let view = |view: &str| json_of(&shop, &format!("report --symfs . --event cycles --{view}"))[view].take();
    let branch = &view("branches")[0];
    assert_eq!(
        json!([branch["function"], branch["mispredicted"], branch["taken"]["value"]]),
        json!(["scan", 200, 2.0 / 9.0])
    );
    let block = &view("blocks")[0];
    assert_eq!(json!([block["length"], block["cycles"], block["records"]]), json!([3, 20.0, 200]));
    let path = &view("paths")[0];
    assert_eq!(json!([path["length"], path["cycles"], list(&path["blocks"]).len()]), json!([5, 22.0, 2]));
    let to_miss = &json_of(&shop, "report --symfs . --event cache-misses --paths")["paths"][0];
    assert_eq!(
        json!([to_miss["led_to"], to_miss["length"], to_miss["records"]]),
        json!(["cache-misses", 7, 10])
    );
    assert_eq!(json_of(&shop, "report --symfs . --branches --kind call")["branches"], json!([]));
    assert!(shop.text("annotate scan --symfs .").contains("100% mispredicted"));
}

#[test]
fn a_late_sample_goes_back_to_its_cause() {
    let shop = workshop();
    let late = |event: u64, name: &'static str| MadeSample { event, is_late: true, ..at(name) };
    PerfData::new(&shop, &[CYCLES, L1_LOADS, BRANCH_MISSES], &BUILD_ID)
        .add(10, late(0, "scan_next"))
        .add(10, MadeSample { branches: passes(&[false]), ..late(0, "scan_load") })
        .add(10, late(1, "scan_test"))
        .add(10, late(2, "scan_next"))
        .write(&shop);
    let annotation = json_of(&shop, "annotate scan --symfs .");
    let sampled = |event: usize| {
        let instructions = list(&annotation["instructions"]).iter().enumerate();
        instructions
            .filter(|(_, instruction)| instruction["events"][event]["samples"] == 10)
            .map(|(index, _)| index)
            .collect::<Vec<_>>()
    };
    // The instructions are nop, load, test, skip, count, next and loop. Two lead to `next`, so that one stays.
    assert_eq!([sampled(0), sampled(1), sampled(2)], [vec![5, 6], vec![1], vec![3]]);
    assert!(annotation["warnings"].to_string().contains("cycles land one instruction late"));
}

fn load(name: &str, data_address: u64, latency: u64, data_source: u64) -> MadeSample<'_> {
    MadeSample { data_address, latency, data_source, period: 1000, ..at(name) }
}

#[test]
fn memory_samples_show_levels_bands_and_contended_lines() {
    let shop = workshop();
    let sharing = |right_offset: u64| {
        let mut file = PerfData::new(&shop, &[LOADS], &BUILD_ID);
        let [table, tallies] = ["table", "tallies"].map(|name| file.address(name));
        file.add(60, load("scan_load", table, 5, FROM_L1))
            .add(40, load("scan_load", table + 4096, 400, FROM_REMOTE_MEMORY));
        file.add(10, load("add_left", tallies, 100, FROM_WRITER));
        file.add(10, MadeSample { thread: 1, ..load("add_right", tallies + right_offset, 100, FROM_WRITER) })
            .write(&shop);
        json_of(&shop, "report --symfs . --memory")
    };
    let report = sharing(8);
    let (row, line) = (&report["memory"][0], &report["contended_lines"][0]);
    assert_eq!(
        json!([row["data"][0]["name"], row["served"]["remote"], row["served"]["mean_latency_cycles"]]),
        json!(["table", 0.4, 163.0])
    );
    let bands =
        list(&report["latency_bands"]).iter().map(|band| json!([band["least_cycles"], band["samples"]]));
    assert!(bands.eq([json!([0, 60]), json!([64, 20]), json!([256, 40])]));
    assert_eq!(
        json!([line["data"], line["sharing"], line["users"][1]["function"]]),
        json!(["tallies", "false", "add_right"])
    );
    assert_eq!(sharing(0)["contended_lines"][0]["sharing"], "true");
    assert_eq!(json_of(&shop, "report --symfs . --memory --min-latency 101")["served"]["samples"], 40);
    assert!(shop.text("report --symfs . --memory").contains("remote memory"));
    assert!(stderr(&shop.run("", "report --branches")).contains("record -b"));
}

#[test]
fn a_long_file_is_folded_with_exact_sums() {
    let shop = workshop();
    let mut file = PerfData::new(&shop, &[CYCLES], &BUILD_ID);
    // Each round is 1 ms, and the first sample is at time 0.
    for _ in 0..40_000 {
        file.add(7, MadeSample { period: 2, ..at("start") }).add(3, MadeSample { thread: 1, ..at("start") });
    }
    file.write(&shop);
    let check = |filter: &str, expected: [u64; 2]| {
        let report = json_of(&shop, &format!("report perf.data --by thread {filter}"));
        let samples = list(&report["rows"]).iter().map(|row| row["samples"].as_u64().unwrap());
        assert_eq!(Vec::from_iter(samples), expected, "{filter}");
        assert_eq!(report["samples"]["total"], expected[0] + expected[1]);
        assert_eq!(report["events"][0]["samples"], expected[0] + expected[1]);
        assert_eq!(report["events"][0]["count"].as_f64(), Some((2 * expected[0] + expected[1]) as f64));
    };
    check("", [280_000, 120_000]);
    check("--time 1.00025,39.00085", [4 + 37_999 * 7 + 7, 3 + 37_999 * 3 + 2]);
    check("--time 30.00025,30.00085", [4, 2]);
}
