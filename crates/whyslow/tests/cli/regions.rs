//! Marked regions, in C and in Rust.

use serde_json::Value;
use whyslow_testkit::{Access, Recorded};

use crate::{stderr, workshop};

fn region<'a>(run: &'a Recorded, name: &str) -> &'a Value {
    run.list("regions").iter().find(|row| row["name"] == name).unwrap_or(&Value::Null)
}

#[test]
fn regions_are_counted_timed_and_explained() {
    let shop = workshop();
    shop.build("marked", "-ldl").shell("./marked");
    let run = shop.record(Access::Unprivileged, "--lookahead off ./marked");
    let query = region(&run, "query");
    // A thread and a child tick; the ticks during the pause do not count.
    assert_eq!([&query["count"], &region(&run, "tick")["count"]], [500, 2000]);
    assert!(query["max_s"].as_f64() >= Some(0.03) && query["p50_s"].as_f64() < query["max_s"].as_f64());
    assert_eq!((&query["tail"]["instances"], run.function("warm_up")), (&5.into(), &Value::Null));
    assert!(
        query["tail"]["differences"].as_array().unwrap().iter().any(|row| row["function"] == "rehash"),
        "{query:#}"
    );

    let inside = shop.text("report --region query --by function");
    assert!(inside.contains("rehash") && !inside.contains("write_log"), "{inside}");
    assert!(shop.text("report --regions").contains("The slowest 1% of query"));
    assert!(stderr(&shop.run("", "report --region absent")).contains("no region is called `absent`"));
}

#[test]
fn lookahead_adds_no_instances_and_a_flood_loses_none() {
    let shop = workshop();
    let run = shop.build("marked", "-ldl").record(Access::Own, "./marked cost");
    assert_eq!(
        (&region(&run, "empty")["count"], run.warnings("too often to list").len()),
        (&3_000_000.into(), 1)
    );
}

#[test]
fn the_crate_marks_regions_too() {
    let (shop, folder) = (workshop(), concat!(env!("CARGO_MANIFEST_DIR"), "/../regions"));
    shop.shell(&format!(
        "rustc -O --edition 2024 --crate-type rlib --crate-name whyslow_regions '{folder}/src/lib.rs'
         rustc -O --edition 2024 --extern whyslow_regions -L . '{folder}/examples/lookups.rs'
         ./lookups; WHYSLOW_MARKERS=confine.c ./lookups"
    ));
    let run = shop.record(Access::Own, "./lookups");
    assert_eq!(["even", "odd", "empty"].map(|name| &region(&run, name)["count"]), [100, 100, 100_000]);
    assert_eq!(run.profile.unrecorded.len(), 1);
}

#[test]
fn the_header_is_strict_c_and_can_be_disabled() {
    let shop = workshop();
    shop.shell(
        "echo '#include \"whyslow.h\"' | cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c -",
    );
    assert!(
        shop.build("marked", "-DWHYSLOW_DISABLE").record(Access::Own, "./marked").list("regions").is_empty()
    );
}
