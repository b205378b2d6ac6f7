//! The findings of a stored profile of each cause's example. `cargo xtask causes` records those that are missing.

use std::path::Path;

use crate::perf_data::json_of;
use crate::workshop;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/causes");
/// The first needs hardware samples, and `counters.rs` has those. The next three's examples are not slow on AMD Zen 5, and
/// the last two are not of C, so `runtimes.rs` has them.
const NOT_STORED: [&str; 6] =
    ["remote-memory", "4k-aliasing", "denormals", "port-pressure", "interpreter", "blocked-executor"];

#[test]
fn each_example_keeps_its_findings() {
    let shop = workshop();
    std::os::unix::fs::symlink(FOLDER, shop.path("causes")).unwrap();
    for cause in whyslow_analysis::Cause::ALL.iter().map(|cause| cause.id()) {
        let is_stored = Path::new(FOLDER).join(format!("{cause}.data")).exists();
        assert_eq!(is_stored, !NOT_STORED.contains(&cause), "{cause}");
        if !is_stored {
            continue;
        }
        let command = format!("report causes/{cause}.data --findings");
        assert_eq!(json_of(&shop, &command)["findings"][0]["cause"], cause);
        insta::with_settings!({snapshot_path => FOLDER, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(cause, shop.text(&command));
        });
    }
}

#[test]
fn a_scalar_loop_is_listed_with_its_verdict_and_its_roof() {
    let (shop, command) = (workshop(), format!("report {FOLDER}/scalar-loop.data --loops"));
    let found = &json_of(&shop, &command)["loops"][0];
    assert!(
        found["function"] == "blend" && found["vector_bits"] == 0 && found["independent"] == true,
        "{found}"
    );
    assert!(
        found["roofline"]["operations_per_s"].as_f64() < found["roofline"]["roof_per_s"].as_f64(),
        "{found}"
    );
    assert!(shop.text(&command).contains("-fno-tree-vectorize"));
}

#[test]
fn misses_are_put_down_to_a_field_of_a_struct() {
    let (shop, command) = (workshop(), format!("report {FOLDER}/strided-access.data --objects"));
    let report = json_of(&shop, &command);
    let (data, object) = (&report["findings"][0]["data"], &report["objects"][0]);
    assert!(
        data["type"] == object["type"] && data["fields"][0] == object["fields"][0]["name"],
        "{data} {object}"
    );
    assert_eq!((&object["type"], &data["fields"][0]), (&"account".into(), &"balance".into()));
    assert!(shop.text(&command).contains("are padding"));
}
