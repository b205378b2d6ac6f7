//! `record --every`, and reports and exports of many profiles. `cargo xtask engines` has DuckDB and Spark read them.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use whyslow_testkit::{Guard, Workshop, relabelled, wait_until};

use crate::{stderr, workshop};

const STORED: &[u8] = include_bytes!("../profiles/format-1.data");

/// Three hosts' copies of one profile, on two days, among other things.
fn with_fleet() -> Workshop {
    let shop = workshop();
    shop.shell("mkdir -p fleet/more; echo notes > fleet/README; ln -s .. fleet/more/up");
    for (name, host, day) in [("a", "web1", 0), ("b", "web\x1b[2J", 0), ("more/c", "db", 1)] {
        let mut run = whyslow_profile::read(STORED).unwrap().run;
        (run.labels, run.started_unix_s) =
            ([("host".into(), host.into())].into(), 1_767_225_600 + day * 86_400);
        fs::write(shop.path("fleet").join(name), relabelled(STORED, run)).unwrap();
    }
    fs::write(shop.path("fleet/.hidden"), STORED).unwrap();
    fs::write(shop.path("fleet/cut"), &STORED[..20]).unwrap();
    shop
}

fn report(shop: &Workshop, args: &str) -> Value {
    serde_json::from_str(&shop.text(&format!("report --json {args}"))).unwrap()
}

#[track_caller]
fn refused(shop: &Workshop, args: &str, status: i32, cause: &str) {
    let output = shop.run("", args);
    assert!(
        output.status.code() == Some(status) && stderr(&output).contains(cause),
        "{args}: {}",
        stderr(&output)
    );
}

#[test]
fn copies_add_up_to_the_same_shares() {
    let shop = with_fleet();
    let (one, all) = (report(&shop, "fleet/a"), report(&shop, "fleet fleet/a --by day --limit 5"));
    assert_eq!([&all["profiles"]["count"], &all["samples"]["total"]], [3, 3 * 405]);
    for key in ["name", "self_share", "total_share"] {
        assert_eq!(all["functions"][0][key], one["functions"][0][key]);
    }
    assert!(one.as_object().unwrap().keys().filter(|key| all.get(key).is_some()).count() >= 11);
    assert!(all["rows"][0]["day"] == "2026-01-01" && all["rows"][0]["profiles"] == 2, "{all:#}");
    assert!(all["warnings"][0].as_str().unwrap().contains("fleet/cut"));
    assert_eq!(report(&shop, "fleet --label host=web*")["profiles"]["count"], 2);
    assert_eq!(
        report(&shop, "fleet --callers spin")["callers"][0]["total_share"],
        one["functions"][0]["total_share"]
    );
    let text = shop.text("report fleet --by host,function");
    assert!(text.contains("3 profiles, 3 hosts") && text.contains("web\u{fffd}[2J"), "{text}");

    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
    let folded_ns: f64 = shop.text("export fleet --format folded").lines().map(weight).sum();
    assert_eq!(folded_ns / 1e9, all["run"]["cpu_s"]);
}

#[test]
fn what_cannot_be_added_up_is_refused() {
    let shop = with_fleet();
    refused(&shop, "report fleet --waits", 2, "--waits works on one profile");
    refused(&shop, "report fleet --by line", 2, "within one profile");
    refused(&shop, "report fleet/a fleet/cut", 1, "cut off");
    refused(&shop, "report fleet --label host=mail", 1, "no profile has those labels");
    shop.shell("mkdir empty");
    refused(&shop, "report empty", 1, "no profile there");
    refused(&shop, "export fleet --format firefox -o x", 2, "no one timeline");
}

#[test]
fn parquet_appears_whole_and_replaces_nothing() {
    let shop = with_fleet();
    refused(&shop, "export fleet --format parquet", 2, "-o");
    refused(&shop, "export fleet --format parquet -o fleet", 1, "there already");
    let before = shop.shell("ls -A");
    refused(&shop, "export fleet/a fleet/cut --format parquet -o out", 1, "cut off");
    assert_eq!(shop.shell("ls -A"), before);
    for (folder, script) in [("new", "true"), ("there", "mkdir there")] {
        shop.shell(script);
        shop.text(&format!("export fleet --format parquet -o {folder}"));
        assert_eq!(shop.shell(&format!("ls -A {folder}")), "functions\nprofiles\nsql\nstacks\n");
        assert_eq!(
            shop.shell(&format!("tail -qc 4 {folder}/*/date=2026-01-0[12]/*.parquet")),
            "PAR1".repeat(6)
        );
    }
}

fn spinner(shop: &Workshop) -> Guard {
    shop.build("steps", "");
    Guard(Command::new(shop.path("steps")).arg("1e9").spawn().unwrap())
}

fn start(shop: &Workshop, limits: &str, args: &str) -> Guard {
    let mut command = shop.whyslow(limits, &format!("record --every 300ms --duration 100ms -o shelf {args}"));
    Guard(command.stderr(File::create(shop.path("said")).unwrap()).spawn().unwrap())
}

fn own_profiles(shop: &Workshop) -> Vec<String> {
    shop.shell("mkdir -p shelf; ls shelf | grep -- -api- || true").lines().map(String::from).collect()
}

#[test]
fn a_recorder_takes_over_its_own_files_after_a_crash() {
    let shop = workshop();
    let target = spinner(&shop);
    let options = format!("-p {} --label service=api --lookahead off", target.0.id());
    shop.shell("mkdir shelf");
    fs::write(shop.path("shelf/20200101T000000.000Z-other.data"), STORED).unwrap();

    let first = start(&shop, "", &format!("{options} --label version=1"));
    wait_until("two profiles are written", || own_profiles(&shop).len() >= 2);
    refused(&shop, &format!("record --every 1s --duration 1s -o shelf {options}"), 1, "another whyslow");
    drop(first);
    let old = own_profiles(&shop);
    let json = report(&shop, "shelf --label service=api --by version");
    assert!(json["rows"][0]["version"] == "1" && json["profiles"]["hosts"][0].is_string(), "{json:#}");
    shop.shell(&format!("touch shelf/.{}.part", old[0]));

    let mut second = start(&shop, "", &format!("{options} --label version=2 --keep 0.001KB"));
    wait_until("the old ones are gone", || own_profiles(&shop).iter().all(|name| !old.contains(name)));
    shop.shell(&format!("kill {}", second.0.id()));
    assert!(second.0.wait().unwrap().success());
    assert!(own_profiles(&shop).len() == 1 && !shop.path(format!("shelf/.{}.part", old[0])).exists());
    assert_eq!(fs::read(shop.path("shelf/20200101T000000.000Z-other.data")).unwrap(), STORED);
}

#[test]
fn a_recorder_outlasts_a_full_disk_and_ends_with_its_process() {
    let shop = workshop();
    let target = spinner(&shop);
    // The limit leaves room for what it says, and the long label leaves none for a profile.
    let padding = shop.shell("od -An -tx1 -N30000 /dev/urandom | tr -d ' \\n'");
    let mut recorder =
        start(&shop, "fsize=20000", &format!("-p {} --lookahead off --label pad={padding}", target.0.id()));
    wait_until("it has failed once", || {
        shop.shell("cat said").contains("Free some space. Each period tries again")
    });
    assert!(recorder.0.try_wait().unwrap().is_none() && shop.shell("ls shelf").is_empty());
    drop(target);
    let (status, said) = (recorder.0.wait().unwrap(), shop.shell("cat said"));
    assert!(status.success() && said.contains("processes have ended"), "{status}: {said}");
}

#[test]
fn a_schedule_that_cannot_work_is_refused_at_once() {
    let shop = workshop();
    let target = spinner(&shop);
    let record = |args: &str| format!("record -p {} {args}", target.0.id());
    refused(&shop, &record("--every 1s --duration 2s -o shelf"), 2, "must fit");
    refused(&shop, &record("--every 1s --duration 1s"), 2, "--output");
    refused(&shop, &record("--every 1s --duration 1s --keep 100 -o shelf"), 2, "a size such as");
    refused(&shop, &record("--every 1s --duration 1s -o nested.c"), 1, "Name a folder");
    refused(&shop, &record("--every 1s --duration 1s -e no-such-event -o shelf"), 1, "no-such-event");
    refused(&shop, "record --every 1s --duration 1s -p 2147483646 -o shelf", 1, "no running process");
}
