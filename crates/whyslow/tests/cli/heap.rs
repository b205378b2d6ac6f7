//! `--heap`, and the sites of the data that misses.

use serde_json::Value;
use whyslow_testkit::{Access, Recorded, Workshop, skip};

use crate::{stderr, workshop};

const MEBIBYTE: u64 = 1 << 20;

/// The count, bytes, peak and leaks of a function's sites.
fn amounts(run: &Recorded, function: &str) -> [u64; 4] {
    let sites = || run.list("allocations").iter().filter(|site| site["function"] == function);
    ["count", "bytes", "peak_bytes", "leaked_bytes"]
        .map(|key| sites().map(|site| site[key].as_u64().unwrap()).sum())
}

fn check_amounts(shop: &Workshop, access: Access) {
    let run = shop.record(access, "--heap ./allocates");
    assert_eq!(run.warnings("--heap"), [""; 0]);
    assert_eq!(amounts(&run, "churn"), [60_000, 2_400_000, 0, 0]);
    assert_eq!(amounts(&run, "peak"), [1, 200 * MEBIBYTE, 200 * MEBIBYTE, 0]);
    assert_eq!(amounts(&run, "leak"), [3, 15_000, 0, 15_000]);
    let grown = run
        .list("allocations")
        .iter()
        .find(|site| site["function"] == "grow" && site["count"] == 21)
        .unwrap();
    assert_eq!([&grown["bytes"], &grown["leaked_bytes"]], [32 * MEBIBYTE - 16, 16 * MEBIBYTE]);
    assert_eq!(amounts(&run, "align"), [1, 3000, 0, 0]);
    assert_eq!(amounts(&run, "map"), [1, 3 * MEBIBYTE, 0, MEBIBYTE]);
    assert_eq!(amounts(&run, "descend"), [2, 26, 0, 26]);
    assert_eq!(amounts(&run, "before_fork"), [1, 555, 0, 0]);
    assert_eq!(amounts(&run, "in_child"), [1, 777, 777, 777]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_allocation_is_counted_once() {
    let shop = workshop();
    shop.build("allocates", "");
    check_amounts(&shop, Access::Own);
    let stacks = shop.text("export --format folded --allocations=leaked");
    assert!(stacks.contains(&format!(";main;{}", "descend;".repeat(6))), "{stacks}");
    assert!(stacks.lines().any(|line| line.contains(";main;leak;") && line.ends_with(" 15000")), "{stacks}");
    assert!(shop.text("report --allocations").contains("60,000"));
    assert_eq!(shop.run("", "record --heap ./allocates").stdout, shop.shell("./allocates").as_bytes());
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libjemalloc-dev and libmimalloc-dev: run `cargo xtask toolchains`"]
fn other_allocators_are_seen_however_they_are_linked() {
    let shop = workshop();
    for flags in ["-ljemalloc", "-lmimalloc", "-l:libjemalloc_pic.a -lm"] {
        check_amounts(shop.build("allocates", flags), Access::Own);
    }
}

#[test]
fn a_program_that_cannot_be_tracked_is_recorded_with_the_reason() {
    let shop = workshop();
    let run = shop.build("allocates", "-static").record(Access::Own, "--heap ./allocates");
    assert_eq!(run.warnings("The heap is not tracked").len(), 1);
    assert!(stderr(&shop.run("", "report --allocations")).contains("--heap"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_miss_has_the_site_of_its_own_type() {
    let shop = workshop();
    shop.build("parcels", "");
    for (option, is_inferred) in [("--heap", false), ("", true)] {
        let run = shop.record(Access::Own, &format!("{option} --lookahead 20 ./parcels"));
        let is_walked = |object: &&Value| object["function"] == "walk";
        let Some(object) = run.list("objects").iter().find(is_walked) else {
            return skip("no trace fell in the walk");
        };
        assert_eq!([&object["type"], &object["allocated_at"]["function"]], ["parcel", "wrap"], "{object}");
        assert_eq!(object["allocation_is_inferred"], is_inferred);
        assert_eq!(object["count"].as_u64(), (!is_inferred).then_some(1 << 19));
    }
}
