//! Who holds a lock, and the frames of other languages.

use serde_json::Value;
use whyslow_testkit::{Access, Recorded};

use crate::workshop;

fn lock_wait(run: &Recorded) -> &Value {
    let found = run.list("findings").iter().find(|finding| finding["cause"] == "lock-wait");
    found.unwrap_or_else(|| panic!("{:?}", run.list("findings")))
}

fn check_holder(run: &Recorded, function: &str, line: u64) {
    let finding = lock_wait(run);
    assert_eq!(
        (&finding["holder"]["function"], &finding["holder"]["line"]),
        (&function.into(), &line.into()),
        "{finding}"
    );
    assert!(
        finding["function"].as_str().unwrap().ends_with("quote")
            && finding["summary"].as_str().unwrap().ends_with("sleeps"),
        "{finding}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_locks_holder_is_named_and_a_bystander_is_not() {
    let shop = workshop();
    let run = shop.build("held_lock", "").record(Access::Own, "./held_lock");
    check_holder(&run, "reload", 11);
    assert!(lock_wait(&run)["summary"].as_str().unwrap().contains("the lock prices"));
    shop.shell("rustc -O -g --edition 2024 held_lock.rs");
    check_holder(&shop.record(Access::Own, "./held_lock"), "held_lock::reload", 11);
}

#[test]
#[ignore = "needs Go: run `cargo xtask toolchains`"]
fn goroutines_wait_with_their_own_stacks() {
    let shop = workshop();
    for flags in ["", "-ldflags=-s"] {
        shop.shell(&format!("GOCACHE=$PWD/cache go build {flags} held_lock.go"));
        let run = shop.record(Access::Own, "./held_lock");
        check_holder(&run, "main.reload", 15);
        assert!(run.waited("a timer (sleep)", &["time.Sleep", "main.reload", "main.main"]) > 0.5, "{flags}");
    }
}

fn line_of(run: &Recorded, function: &str) -> u64 {
    run.function(function)["hottest_line"]["line"].as_u64().unwrap()
}

#[test]
#[ignore = "needs CPython, or those in WHYSLOW_PYTHONS: run `cargo xtask toolchains`"]
fn python_has_its_frames_its_lines_and_its_lock() {
    let shop = workshop();
    for python in std::env::var("WHYSLOW_PYTHONS").unwrap_or("python3".into()).split(' ') {
        for sampler in ["auto", "ptrace"] {
            let run = shop.record(Access::Own, &format!("--sampler {sampler} {python} tallies.py"));
            assert!(
                run.share(|stack| stack.has(&["tally_größe", "<genexpr>", "work", "<module>"])) > 0.05,
                "{python} {sampler}"
            );
            assert!([9, 10].contains(&line_of(&run, "tally_größe")), "{python}");
            let digest = run.list("script_lines").iter().find(|line| line["function"] == "digest").unwrap();
            assert!(
                digest["line"] == 19 && digest["native_share"].as_f64() > digest["runtime_share"].as_f64(),
                "{python}: {digest}"
            );
            assert!(run.waited("Python's GIL", &["tally_größe"]) > 0.0, "{python}");
        }
    }
}

#[test]
#[ignore = "needs Node.js: run `cargo xtask toolchains`"]
fn javascript_has_its_frames_and_leaves_no_file() {
    let shop = workshop();
    let run = shop.record(Access::Own, "node tallies.js");
    assert!(run.share(|stack| stack.has(&["tally", "work"])) > 0.3);
    assert_eq!(line_of(&run, "tally"), 5);
    assert_eq!(
        shop.shell(&format!(
            "ls . /tmp | grep -c -e '^isolate' -e '^perf-{}.map' || true",
            run.list("threads")[0]["pid"]
        )),
        "0\n"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs a JDK: run `cargo xtask toolchains`"]
fn java_has_its_compiled_and_its_interpreted_frames() {
    let shop = workshop();
    shop.shell("javac Tallies.java");
    for arguments in ["Tallies 200000000", "-Xint Tallies 20000000"] {
        let run = shop.record(Access::Own, &format!("java {arguments}"));
        assert!(run.share(|stack| stack.has(&["Tallies.tally", "Tallies.main"])) > 0.3, "{arguments}");
        assert!([4, 9].contains(&line_of(&run, "Tallies.tally")), "{arguments}");
    }
}

#[test]
fn a_build_is_grouped_by_its_files_and_keeps_no_other_argument() {
    let shop = workshop();
    shop.shell("echo 'cc -O2 -c allocates.c -DTOKEN=hunter2; cc -O2 -c held_lock.c' > make.sh");
    let run = shop.record(Access::Own, "--repeat 3 sh make.sh");
    assert!(
        run.list("commands").iter().any(|row| row["sources"] == "allocates.c"),
        "{:?}",
        run.list("commands")
    );
    assert!(!shop.text("report --json").contains("hunter2"));
}

#[test]
fn a_tree_is_folded_unless_asked_otherwise() {
    let shop = workshop();
    shop.shell("rustc -O -g --edition 2024 workers.rs");
    shop.record(Access::Own, "./workers");
    let has_plumbing = |command: &str| {
        let text = shop.text(command);
        let tree = serde_json::from_str::<serde_json::Value>(&text).map(|report| report["tree"].to_string());
        tree.unwrap_or(text).contains("__rust_begin_short_backtrace")
    };
    let commands = [
        "report --tree --json",
        "report --tree --json --no-fold",
        "export --format folded",
        "export --format folded --fold",
    ];
    assert_eq!(commands.map(has_plumbing), [false, true, true, false]);
}
