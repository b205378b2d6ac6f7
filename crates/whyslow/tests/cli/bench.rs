//! `whyslow bench`. Verdicts here rest on printed metrics, which no load can move; `cargo xtask verdicts` has timed ones.

use std::fs;
use std::process::Output;

use serde_json::{Value, json};
use whyslow_testkit::{Guard, Workshop, wait_until};

use crate::{stderr, workshop};

fn bench(shop: &Workshop, options: &str, commands: &[&str]) -> Output {
    shop.whyslow("", &format!("bench {options}")).args(commands).output().unwrap()
}

#[track_caller]
fn json_of(output: &Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{}", stderr(output));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn every_round_runs_each_command_once_after_preparing() {
    let shop = workshop();
    let commands = ["--prepare", "printf . >> log", "printf a >> log", "printf b >> log; sleep 0.02"];
    let json = json_of(&bench(&shop, "--runs 40 --warmup 2 --json", &commands), 0);
    let log = fs::read(shop.path("log")).unwrap();
    let orders = [b".a.b", b".b.a"].map(|order| log.chunks(4).filter(|round| round == order).count());
    assert!(orders[0] + orders[1] == 42 && log.len() == 4 * 42 && !orders.contains(&0), "{orders:?}");
    let slow = &json["commands"][1];
    assert!(slow["runs"] == 40 && slow["wall_s"].as_f64() > Some(0.02), "{slow}");
    assert!(slow["peak_memory_bytes"].as_u64() > Some(100_000));
}

#[test]
fn a_metric_decides_the_verdict_and_the_gate() {
    let shop = workshop();
    let commands = ["echo p99 2ms", "echo p99 2500us", "echo p99 0.002 s >&2"];
    let json = json_of(&bench(&shop, "--metric p99 --fail-if-slower 20 --json", &commands), 1);
    let [worse, same] = [0, 1].map(|index| &json["comparisons"][index]);
    assert!(
        worse["verdict"] == "slower" && (worse["ratio"].as_f64().unwrap() - 1.25).abs() < 1e-9,
        "{worse}"
    );
    assert!(same["verdict"] == "no-difference" && json["ended"] == "clear", "{json:#}");
    assert!(bench(&shop, "--metric p99 --fail-if-slower 30", &commands).status.success());
    let output =
        bench(&shop, "--metric p99 --higher-is-better --fail-if-slower 0 --markdown", &commands[..2]);
    let markdown = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && markdown.contains("`echo p99 2500us` is 1.250× better"), "{markdown}");
}

#[test]
fn noise_that_could_hide_a_slowdown_does_not_pass_the_gate() {
    let shop = workshop();
    let commands = ["echo t=100", "if rm flag; then echo t=40; else touch flag; echo t=360; fi"];
    let run = |options: &str| bench(&shop, &format!("--runs 12 --metric t= {options}"), &commands);
    for (options, status) in [("--json", 0), ("--json --fail-if-slower 5", 3)] {
        let json = json_of(&run(options), status);
        let comparison = &json["comparisons"][0];
        assert!(comparison["verdict"] == "inconclusive" && comparison["trips_gate"] == false, "{json:#}");
    }
    let text = String::from_utf8(run("--fail-if-slower 5").stdout).unwrap();
    assert!(text.contains("Inconclusive: #2 is 1.20× #1 (0.40 to 3.60). A loss of 5.0% is not"), "{text}");
    assert_eq!(run("--fail-if-slower 300").status.code(), Some(0));
    // A slowdown that is shown comes first.
    let three = [commands[0], commands[1], "echo t=200"];
    assert_eq!(bench(&shop, "--runs 12 --metric t= --fail-if-slower 5", &three).status.code(), Some(1));

    assert!(bench(&shop, "--metric t= --save old", &commands[..1]).status.success());
    let gate = |drift: &str| {
        bench(&shop, &format!("--metric t= --baseline old --fail-if-slower 5 {drift}"), &commands[..1])
    };
    assert_eq!([gate(""), gate("--drift 2")].map(|output| output.status.code()), [Some(3), Some(0)]);
}

#[test]
fn a_broken_benchmark_is_not_timed_in_silence() {
    let shop = workshop();
    let failed = bench(&shop, "", &["true", "echo no input >&2; exit 3"]);
    assert!(failed.status.code() == Some(1) && stderr(&failed).contains("status 3 (no input)"));
    let check = |options: &str, commands: &[&str], status, check: &str| {
        let json = json_of(&bench(&shop, &format!("--runs 3 --json {options}"), commands), status);
        assert!(
            json["checks"].as_array().unwrap().contains(&json!({"check": check, "command": 1})),
            "{json:#}"
        );
    };
    check("--ignore-failure", &["true", "false"], 0, "failing");
    check("--same-output --save x", &["seq 3", "seq 4"], 1, "different-output");
    assert!(!shop.path("whyslow.bench.json").exists());
    assert!(
        bench(&shop, "--runs 2 --same-output --metric t=", &["echo t=1; seq 3", "echo t=2; seq 3"])
            .status
            .success()
    );
    assert_eq!(bench(&shop, "--fail-if-slower 5", &["true"]).status.code(), Some(2));
}

/// `format-1.json` is as the first release wrote it, and is never made again.
#[test]
fn a_history_of_format_1_opens_and_grows() {
    let shop = workshop();
    fs::write(shop.path("whyslow.bench.json"), include_bytes!("../histories/format-1.json")).unwrap();
    let options = "--metric ops --higher-is-better --baseline batched --fail-if-slower 5 --save worse --json";
    let json = json_of(&bench(&shop, options, &["echo ops 100"]), 1);
    assert!((json["comparisons"][0]["ratio"].as_f64().unwrap() - 0.25).abs() < 1e-9, "{json:#}");
    assert!(json["checks"].to_string().contains("other-machine"));

    let history = json_of(&bench(&shop, "--history --json", &[]), 0);
    let names = Vec::from_iter(history["steps"].as_array().unwrap().iter().map(|step| &step["name"]));
    assert_eq!(names, ["start", "batched", "worse"]);
    assert!(history["steps"][0]["runs"] == 3 && history["steps"][0]["metric"].is_null());
    assert!(shop.text("bench --history").contains("0.25×*"));
    assert!(stderr(&bench(&shop, "--baseline batched", &["true"])).contains("--metric 'ops'"));

    let refused = bench(&shop, "--save x --file nested.c", &["touch ran"]);
    assert!(stderr(&refused).contains("not a history") && !shop.path("ran").exists());
}

#[test]
fn an_interruption_gives_the_answer_so_far() {
    let shop = workshop();
    let mut command = shop.whyslow("", "bench --runs 100000 --warmup 0 --json --save x");
    command.arg("echo >> log").stdout(fs::File::create(shop.path("printed")).unwrap());
    let mut running = Guard(command.spawn().unwrap());
    wait_until("some runs are done", || shop.path("log").metadata().is_ok_and(|log| log.len() > 3));
    shop.shell(&format!("kill {}", running.0.id()));
    assert_eq!(running.0.wait().unwrap().code(), Some(143));
    assert!(shop.shell("cat printed").contains("interrupted") && !shop.path("whyslow.bench.json").exists());
}

#[test]
fn why_adds_a_diff() {
    let shop = workshop();
    shop.build("thirds", "");
    // With --prepare, each is profiled once.
    let commands = ["./thirds 0.05", "./thirds 0.4"];
    let json = json_of(&bench(&shop, "--runs 1 --warmup 0 --prepare true --why --json", &commands), 0);
    assert_eq!(json["comparisons"][0]["why"]["changed"][0]["name"], "spin", "{json:#}");
    assert!(!shop.path("whyslow.data").exists());
}
