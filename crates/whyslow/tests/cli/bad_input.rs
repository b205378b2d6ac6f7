//! Each mistake gets one message, the right status, and costs no profile.

use std::fs;

use whyslow_testkit::{Access, Workshop};

use crate::{stderr, workshop};

#[track_caller]
fn check(shop: &Workshop, limits: &str, args: &str, status: i32, cause: &str) {
    let output = shop.run(limits, args);
    let message = stderr(&output);
    assert!(
        message.starts_with("whyslow: ") && message.contains(cause) && message.lines().count() == 1,
        "{args}: {message}"
    );
    assert_eq!(output.status.code(), Some(status), "{args}");
}

#[test]
fn a_failed_run_keeps_the_earlier_profiles() {
    let shop = workshop();
    shop.build("nested", "");
    shop.record(Access::Own, "echo first");
    let first = fs::read(shop.path("whyslow.data")).unwrap();
    shop.record(Access::Own, "echo second");
    let second = fs::read(shop.path("whyslow.data")).unwrap();
    let files = shop.shell("ls");

    check(&shop, "", "no-such-program", 127, "not found");
    check(&shop, "", "nested", 127, "./nested");
    check(&shop, "", "./nested.c", 126, "chmod +x");
    check(&shop, "", "record -p 2147483646", 1, "no running process");
    check(&shop, "", "record --cgroup no-such-unit", 1, "no cgroup");
    check(&shop, "", "record", 2, "nothing to record");
    check(&shop, "", "diff a b", 1, "cannot open a");
    check(&shop, "", "-o missing/out ./nested", 125, "cannot write missing/out");
    check(&shop, "", "-o . ./nested", 125, "cannot write .");
    check(&shop, "", "-o /dev/full ./nested", 125, "No space left");
    check(&shop, "refuse=perf refuse=ptrace", "./nested", 125, "refuses ptrace");
    assert_eq!(shop.shell("ls"), files, "nothing ran, and nothing is left behind");
    assert_eq!(fs::read(shop.path("whyslow.data.old")).unwrap(), first);
    assert_eq!(fs::read(shop.path("whyslow.data")).unwrap(), second);
}

#[test]
fn files_that_are_no_whole_profile() {
    let shop = workshop();
    check(&shop, "", "report", 1, "Record one");
    shop.build("nested", "").record(Access::Own, "./nested 1");
    let whole = fs::read(shop.path("whyslow.data")).unwrap();
    for (bytes, cause) in [
        (&b"#!/bin/sh\necho hello\n"[..], "not a whyslow profile"),
        (b"PERFILE2........", "perf.data"),
        (b"", "cut off"),
        (&whole[..20], "cut off"),
    ] {
        fs::write(shop.path("odd"), bytes).unwrap();
        check(&shop, "", "report odd", 1, cause);
        check(&shop, "", "annotate leaf -i odd", 1, cause);
    }
    fs::write(shop.path("odd"), &whole[..whole.len() - 5]).unwrap();
    let report = shop.text("report odd");
    assert!(report.contains("leaf") && report.contains("cut short"), "{report}");

    check(&shop, "", "annotate no_such_function", 1, "no sampled function");
    check(&shop, "", "annotate middle", 1, "no code");
    assert_eq!(shop.run("", "report --by colour").status.code(), Some(2));
}
