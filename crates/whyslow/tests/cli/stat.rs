//! `stat`, `events` and `doctor --verify`, with whatever counters this machine has. `cargo xtask guest` has a PMU.

use std::process::Output;

use serde_json::Value;
use whyslow_testkit::mirror::{CATALOG, serve};
use whyslow_testkit::{Access, Workshop, skip};

use crate::{doctor_allows, stderr, workshop};

/// Away from the catalogs and metrics of whoever runs the tests.
fn run(shop: &Workshop, limits: &str, args: &str) -> Output {
    let mut command = shop.whyslow(limits, args);
    for proxy in ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"] {
        command.env_remove(proxy);
    }
    command
        .env("XDG_DATA_HOME", shop.path("data"))
        .env("XDG_CONFIG_HOME", shop.path("config"))
        .output()
        .unwrap()
}

fn stat(shop: &Workshop, limits: &str, args: &str) -> Vec<Value> {
    let output = run(shop, limits, &format!("stat --json {args}"));
    let text = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    let json: Value = serde_json::from_slice(text).unwrap_or_else(|_| panic!("{args}: {}", stderr(&output)));
    json["runs"].as_array().unwrap().clone()
}

#[test]
fn software_counts_need_no_rights() {
    let shop = workshop();
    shop.shell("echo '#!/bin/sh\nhead -c 8000000 /dev/zero | tail -c 8000000 > /dev/null; sleep 0.01' > touchy; chmod +x touchy");
    for access in Access::ALL {
        for lookahead in ["", "--lookahead off"] {
            let run = &stat(&shop, access.limits(), &format!("{lookahead} ./touchy"))[0];
            let count = |name: &str| {
                run["counts"][name].as_f64().unwrap_or_else(|| panic!("{access:?} {name}: {run}"))
            };
            assert!(
                count("page-faults") > 100.0 && count("task-clock") > 0.0 && count("context-switches") >= 1.0,
                "{run}"
            );
            assert!(
                run["counts"]["cycles"]
                    .as_f64()
                    .map_or(run["warnings"].to_string().contains("cycles is not measured"), |cycles| cycles
                        > 0.0)
            );
        }
    }
}

#[test]
fn without_counters_lookahead_stands_in() {
    let shop = workshop();
    if !cfg!(target_arch = "x86_64") || !doctor_allows(&shop, "", "ptrace") {
        return skip("there is no lookahead here");
    }
    shop.build("counted_loop", "");
    let run = &stat(&shop, Access::NoPerf.limits(), "./counted_loop 3000000000")[0];
    // Under load too few bursts may be timed, and then it must say so.
    assert!(
        run["instructions"]["source"] == "lookahead"
            || run["warnings"].to_string().contains("instructions are not measured"),
        "{run}"
    );
    assert!(run["counts"]["instructions"].is_null() && run["topdown"]["source"] == "model");
    for (form, mark) in [("", "top-down, modelled"), ("--csv", "retiring (model)")] {
        let text = stderr(&self::run(
            &shop,
            Access::NoPerf.limits(),
            &format!("stat {form} ./counted_loop 3000000000"),
        ));
        assert!(text.contains(mark), "{text}");
    }
}

#[test]
fn the_command_keeps_its_output_and_status() {
    let shop = workshop();
    shop.shell("echo '#!/bin/sh\necho out; exit 3' > three; chmod +x three; : > plain");
    let output = run(&shop, "", "stat -e task-clock ./three");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"out\n"[..]));
    let refusals = [
        ("stat ./absent", 127, "not found"),
        ("stat -e faults ./plain", 126, "chmod +x"),
        ("stat -e page-fualts ./three", 125, "Did you mean page-faults"),
        ("stat -M icp ./three", 125, "Did you mean ipc"),
        ("stat", 2, "nothing to count"),
        ("stat --per-core ./three", 2, "add -a"),
        ("stat -C 60000", 2, "online CPUs"),
        ("stat -p 999999999", 1, "no running process"),
        ("stat --from plain", 1, "perf stat -o"),
        ("stat --from absent", 1, "cannot read absent"),
        ("stat --from plain --cpuid zen4", 2, "AuthenticAMD-25-61-2"),
        ("stat --metrics-file three ./three", 125, "line 2"),
        ("events import .", 1, "holds no catalog"),
    ];
    for (args, status, message) in refusals {
        let output = run(&shop, "", args);
        assert!(
            output.status.code() == Some(status)
                && output.stdout.is_empty()
                && stderr(&output).contains(message),
            "{args}: {output:?}"
        );
    }
}

#[test]
fn intervals_threads_and_csv_come_back_through_from() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "perf_event") {
        return skip("perf_event is not allowed");
    }
    shop.build("counted_loop", "");
    assert!(
        run(
            &shop,
            "",
            "stat -e task-clock,faults -I 10 --per-thread --csv -o saved ./counted_loop 500000000 2"
        )
        .status
        .success()
    );
    let runs = stat(&shop, "", "--from saved");
    assert!(
        runs.len() >= 2 && runs.iter().all(|run| run["scope"].as_str().unwrap().starts_with("counted_loop-")),
        "{runs:?}"
    );
    assert!(runs.windows(2).all(|pair| pair[0]["time_s"].as_f64() <= pair[1]["time_s"].as_f64()));
    assert!(runs.iter().map(|run| run["counts"]["task-clock"].as_f64().unwrap()).sum::<f64>() > 10.0);
}

#[test]
fn users_define_their_own_metrics() {
    let shop = workshop();
    shop.shell(r"printf '  6,000  cycles\n  3,000  instructions\n  30  page-faults\n' > saved; mkdir -p config/whyslow
        printf '[Mine]\n_k = instructions / 1000\nfaulty = page\\-faults / _k + cpi ; per k\nloop = loop + 1\n' > config/whyslow/metrics");
    assert!(stderr(&run(&shop, "", "stat --from saved -o ./saved")).contains("would overwrite"));
    let metrics = &stat(&shop, "", "--from saved -M Mine")[0]["metrics"];
    assert_eq!(
        (&metrics["faulty"]["value"], &metrics["faulty"]["unit"], &metrics["loop"]["value"]),
        (&12.0.into(), &"per k".into(), &Value::Null)
    );
}

#[test]
fn the_tree_is_shown_down_to_its_bottleneck() {
    let shop = workshop();
    let shares = [
        ("retiring", 200),
        ("bad-spec", 50),
        ("fe-bound", 100),
        ("be-bound", 650),
        ("mem-bound", 500),
        ("fetch-lat", 60),
    ];
    std::fs::write(
        shop.path("saved"),
        shares.map(|(name, slots)| format!("{slots} topdown-{name}\n")).concat(),
    )
    .unwrap();
    let text =
        |args: &str| String::from_utf8(run(&shop, "", &format!("stat --from saved {args}")).stdout).unwrap();
    let usual = text("--show-sample");
    assert!(
        usual.lines().any(|line| line.split_whitespace().eq(["50.0%", "memory_bound", "<==", "bottleneck"])),
        "{usual}"
    );
    assert!(
        usual.contains("whyslow record -e ")
            && usual.contains("Waiting for loads")
            && !usual.contains("fetch_latency"),
        "{usual}"
    );
    assert!(
        text("-v").contains("fetch_latency")
            && !text("--no-desc").contains("Waiting")
            && !text("-l1").contains("memory_bound")
    );
    assert!(text("-M tma_core_bound").contains("15.0%"));
}

#[test]
fn catalogs_are_fetched_and_imported() {
    let shop = workshop();
    let cpu = "--cpuid AuthenticAMD-99-1-0";
    let fetch =
        |files, otherwise| run(&shop, "", &format!("events fetch {cpu} --url {}", serve(files, otherwise)));
    assert!(stderr(&fetch(&[], "404 Not Found")).contains("no catalog was found for AuthenticAMD-99-1-0"));
    assert!(
        stderr(&fetch(&CATALOG[..2], "503 Busy")).contains("cannot download") && !shop.path("data").exists()
    );
    assert!(fetch(&CATALOG, "404 Not Found").status.success());

    shop.shell(r"mv data/whyslow/catalogs fetched; printf '800 cycles\n200 naps.long\n' > saved");
    assert_eq!(run(&shop, "", &format!("stat --from saved {cpu} -M sleepy")).status.code(), Some(2));
    assert!(run(&shop, "", "events import fetched").status.success());
    assert_eq!(
        stat(&shop, "", &format!("--from saved {cpu} -M sleepy"))[0]["metrics"]["sleepy"]["value"],
        25.0
    );
    let listed = String::from_utf8(run(&shop, "", &format!("events list dozing {cpu}")).stdout).unwrap();
    assert!(
        listed.starts_with("naps.long") && listed.contains(" cycles ") && !listed.contains('\x1b'),
        "{listed}"
    );
}

#[test]
fn verify_trusts_page_faults_and_the_timer_and_leaves_a_file_with_no_paths() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "perf_event") {
        return skip("perf_event is not allowed");
    }
    let json: Value = serde_json::from_slice(&run(&shop, "", "doctor --verify --json").stdout).unwrap();
    let faults =
        json["events"].as_array().unwrap().iter().find(|check| check["event"] == "page-faults").unwrap();
    assert_eq!(faults["verdict"], "trusted", "{faults}");

    let timer =
        json["events"].as_array().unwrap().iter().find(|check| check["event"] == "timer samples").unwrap();
    assert_eq!(timer["verdict"], "trusted", "{timer}");
    let written = std::fs::read_to_string(shop.path("whyslow-verify.json")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), json);
    let folders = [shop.path(""), shop.binary().parent().unwrap().into(), std::env::temp_dir().join("")];
    assert!(folders.iter().all(|folder| !written.contains(&*folder.to_string_lossy())), "{written}");

    shop.shell("echo mine > notes");
    assert!(!run(&shop, "", "doctor --verify -o notes").status.success());
    assert_eq!(shop.shell("cat notes"), "mine\n");
}
