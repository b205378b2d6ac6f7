//! The HTML page in a real browser, and the exports in the viewers that they are for.
//!
//! This makes the profiles. The checks themselves are in `crates/render/page/tests`.

pub mod large;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Instant;

use serde_json::Value;
use whyslow_testkit::{Access, MadeSample, PerfData, Workshop};

use crate::scoreboard::{Scoreboard, at_least, at_most};

const EXAMPLES: [&str; 3] = ["memory-latency", "branch-mispredict", "lock-wait"];
/// These have the same findings on any machine.
const STORED: [&str; 6] =
    ["allocator", "call-overhead", "copying", "memory-latency", "serial-section", "slow-decode"];
/// Markup in every place that a program has a say in.
const HOSTILE: &str = r#"
    cp nested.c '<img src=x>.c'
    sed -i 's|$| // </script><img src=x onerror=alert(1)>|' '<img src=x>.c'
    cc -O2 -g '<img src=x>.c' -o hostile
    objcopy --redefine-sym 'leaf=</script><img src=x onerror=alert(1)>' hostile '<img src=x>'
"#;

fn tools() -> PathBuf {
    let folder = crate::root().join("crates/render/page");
    assert!(folder.join("node_modules").is_dir(), "run `npm ci` in crates/render/page first");
    folder
}

/// `kept` gets the pages and the screenshots, to be looked at afterwards.
fn node(args: &[&str], workshop: &Workshop, kept: &Path, stdout: Stdio) -> Output {
    let mut command = Command::new("node");
    command
        .args(args)
        .current_dir(tools())
        .env("WHYSLOW_BINARY", workshop.binary())
        .env("WHYSLOW_PAGES", kept);
    command.stdout(stdout).stderr(Stdio::inherit()).output().expect("Node.js runs")
}

fn kept_folder() -> PathBuf {
    let folder = crate::root().join("target/page");
    fs::create_dir_all(&folder).expect("a writable folder");
    folder
}

/// Keeps `profile` as `NAME.data`, with its page and its JSON.
fn keep(workshop: &Workshop, profile: &str, name: &str, options: &str) {
    let kept = |ending: &str| kept_folder().join(format!("{name}.{ending}"));
    fs::write(kept("json"), workshop.text(&format!("report {profile} {options} --json")))
        .expect("a writable folder");
    workshop.text(&format!("report {profile} {options} --html page.html"));
    for (made, ending) in [("page.html", "html"), (profile, "data")] {
        fs::copy(workshop.path(made), kept(ending)).expect("a writable folder");
    }
}

/// Precise loads, a contended line and a second event, which need hardware that may not be here.
fn with_counters(workshop: &Workshop) {
    let (from_l1, from_memory, from_writer) = (2 | 1 << 33, 2 | 13 << 33, 2 | 3 << 33 | 0x10 << 19);
    let mut file = PerfData::new(workshop, &[(0, 0), (4, 0x1cd)], &[]);
    let [table, tallies] = ["table", "tallies"].map(|name| file.address(name));
    let load = |at, thread, data_address, latency, data_source| MadeSample {
        event: 1,
        at,
        thread,
        data_address,
        latency,
        data_source,
        ..MadeSample::default()
    };
    for _ in 0..10 {
        file.add(30, MadeSample { at: "scan_load", period: 1000, ..MadeSample::default() })
            .add(6, load("scan_load", 0, table, 5, from_l1))
            .add(4, load("scan_load", 0, table + 4096, 400, from_memory))
            .add(2, load("add_left", 0, tallies, 100, from_writer))
            .add(2, load("add_right", 1, tallies + 8, 100, from_writer));
    }
    file.write(workshop);
    keep(workshop, "perf.data", "counters", "--symfs .");
}

/// Two builds of one program, in the second of which `mix` does twice the work.
fn compare(workshop: &Workshop) {
    let folder = "./a/path/that/is/much/longer/than/a/narrow/window/has/room/for";
    for (name, flags) in [("stages", ""), ("doubled", "-DMOVED -DDOUBLED=1")] {
        workshop.shell(&format!("mkdir -p {folder}; cc -O2 -g {flags} stages.c -o {folder}/{name}"));
        workshop.record(Access::Own, &format!("{folder}/{name} 60"));
    }
    let kept = kept_folder();
    let pages = [
        ("diff", String::new()),
        ("diff-unlike", format!("{0}/memory-latency.data {0}/hostile.data", kept.display())),
        ("diff-instant", format!("{0}/instant.data {0}/instant.data", kept.display())),
    ];
    for (name, profiles) in pages {
        let json = workshop.text(&format!("diff {profiles} --json --html page.html"));
        fs::write(kept.join(format!("{name}.json")), json).expect("a writable folder");
        fs::copy(workshop.path("page.html"), kept.join(format!("{name}.html"))).expect("a writable folder");
    }
}

fn make_pages(workshop: &Workshop) {
    let record = |name: &str, command: &str| {
        workshop.record(Access::Own, command);
        keep(workshop, "whyslow.data", name, "");
    };
    for name in EXAMPLES {
        crate::findings::build(workshop, &crate::root().join(format!("examples/{name}/slow.c")));
        record(name, "./slow");
    }
    for cause in STORED {
        let stored = crate::root().join(format!("crates/whyslow/tests/causes/{cause}.data"));
        fs::copy(stored, workshop.path("stored.data")).expect("a stored profile");
        keep(workshop, "stored.data", &format!("stored-{cause}"), "");
    }
    workshop.build("invoices", "");
    record("objects", "--heap ./invoices");
    workshop.shell("rustc -O -g workers.rs");
    record("workers", "./workers 40");
    workshop.build("marked", "-ldl").build("phases", "").build("called", "-O2");
    record("regions", "./marked");
    record("phases", "./phases 0.8");
    workshop.text("calls -- ./called plain jumps");
    keep(workshop, "whyslow.data", "calls", "");
    record("instant", "true");
    workshop.shell(HOSTILE);
    workshop.record_with(workshop.whyslow("", "record").args(["./<img src=x>", "0.3", "<img src=x>"]));
    keep(workshop, "whyslow.data", "hostile", "");
    with_counters(workshop);
    compare(workshop);
}

pub fn check(workshop: &Workshop, board: &mut Scoreboard) {
    make_pages(workshop);
    let tests = [
        "--test",
        "--test-concurrency=1",
        "--test-reporter=spec",
        "tests/views.test.js",
        "tests/navigation.test.js",
        "tests/reading.test.js",
        "tests/exports.test.js",
    ];
    let status = node(&tests, workshop, &kept_folder(), Stdio::inherit()).status;
    println!("The pages and their screenshots are in target/page.");
    board.check("suites that failed", &[f64::from(!status.success())], at_most(0.0));
}

pub fn speed(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    large::write(&workshop.path("whyslow.data"), 1_000_000);
    fs::copy(workshop.path("whyslow.data"), kept_folder().join("large.data")).expect("a writable folder");
    let report: Value = serde_json::from_str(&workshop.text("report --json")).expect("JSON");
    let (samples, functions) =
        (report["samples"]["total"].as_f64(), report["functions"].as_array().map(Vec::len));
    board.check("samples", &[samples.unwrap_or(0.0)], at_least(1e6));
    board.check("functions", &[functions.unwrap_or(0) as f64], at_least(20_000.0));
    let started = Instant::now();
    workshop.text("report --html large.html");
    println!("     the page is written in {:.1} s", started.elapsed().as_secs_f64());
    let bytes = fs::copy(workshop.path("large.html"), kept_folder().join("large.html")).expect("the page");
    board.check("the page, MB", &[bytes as f64 / 1e6], at_most(15.0));

    let output = node(&["tests/speed.js", &runs.to_string()], workshop, &kept_folder(), Stdio::piped());
    let figures: Value = serde_json::from_slice(&output.stdout).expect("the browser's figures");
    let of =
        |key: &str| Vec::from_iter(figures[key].as_array().into_iter().flatten().filter_map(Value::as_f64));
    board.check("opened at the summary, ms", &of("summary"), at_most(2000.0));
    board.check("opened at the flame graph, ms", &of("flame"), at_most(2000.0));
    board.check("a run's slowest zoom, ms", &of("zoom"), at_most(100.0));
    board.check("a run's slowest zoom when inverted, ms", &of("invertedZoom"), at_most(100.0));
    for key in ["invert", "range", "search", "functions", "sort", "source", "timeline"] {
        println!("     {key:58} {} ms", crate::scoreboard::spread(&of(key)));
    }
}
