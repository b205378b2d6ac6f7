//! `--repeat`, and the rate of sampling, which both serve short commands.

use std::fs;
use std::process::Stdio;

use whyslow_sys::signals;
use whyslow_testkit::{Access, Recorded, skip, wait_until};

use crate::{doctor_allows, stderr, workshop};

#[test]
fn runs_add_up() {
    let shop = workshop();
    shop.build("nested", "");
    for access in Access::ALL {
        let run = shop.record(access, "--repeat 4 ./nested 0.1");
        assert_eq!((&run.json["run"]["runs"], run.busy_threads("nested")), (&4.into(), 4), "{access:?}");
        assert!(run.list("threads").iter().all(|thread| thread["name"] != "whyslow"), "{access:?}");
        assert!(run.share(|stack| stack.has(&["leaf", "main"])) > 0.0, "{access:?}");
        assert!(shop.text("report").contains("the sum of 4 runs"));
    }
    assert!(shop.record(Access::Own, "./nested 0.01").json["run"].get("runs").is_none());
}

#[test]
fn each_run_starts_as_a_single_one_would() {
    let shop = workshop();
    let script =
        "cat; grep -E '^(Sig(Blk|Ign)|Cpus_allowed:)' /proc/self/status; ulimit -n; nice; ls /proc/self/fd";
    fs::write(shop.path("script"), script).unwrap();
    let printed = |mut command: std::process::Command| {
        String::from_utf8(
            command.stdin(fs::File::open(shop.path("script")).unwrap()).output().unwrap().stdout,
        )
    };
    let alone = printed(shop.confined("", "/bin/sh", "script")).unwrap();
    assert_eq!(printed(shop.whyslow("", "--repeat 3 /bin/sh script")).unwrap(), alone.repeat(3));
    let piped = shop.whyslow("", "--repeat 2 true").stdin(Stdio::piped()).output().unwrap();
    assert!(stderr(&piped).contains("shared a pipe"), "{}", stderr(&piped));
}

#[test]
fn a_failing_run_is_the_last() {
    let shop = workshop();
    fs::write(shop.path("script"), "echo run; test -e once && exit 7; touch once").unwrap();
    let output = shop.run("", "--repeat 5 sh script");
    assert_eq!((&output.stdout[..], output.status.code()), (&b"run\nrun\n"[..], Some(7)));
    assert!(stderr(&output).contains("Only 2 of 5 runs"), "{}", stderr(&output));

    assert_eq!(shop.run("", "--repeat 5 ./missing").status.code(), Some(127));
    assert_eq!(shop.recorded().json["run"]["runs"], 2, "the earlier profile stays");
    for bad in ["--repeat 0 true", "--repeat 2 -a true", "--repeat 2 --duration 1 true"] {
        assert_eq!(shop.run("", bad).status.code(), Some(2), "{bad}");
    }
}

#[test]
fn a_signal_ends_the_runs() {
    const SIGTERM: i32 = 15;
    let shop = workshop();
    let mut recorder =
        shop.whyslow("", "record --repeat 100000000 touch started").stderr(Stdio::null()).spawn().unwrap();
    wait_until("a run has been made", || shop.path("started").exists());
    signals::send(recorder.id() as i32, SIGTERM).unwrap();
    recorder.wait().unwrap();
    assert_eq!(shop.recorded().warnings("asked to end").len(), 1);
}

#[test]
fn a_run_does_not_inherit_the_pause_of_the_one_before() {
    let shop = workshop();
    let source = "#include \"whyslow.h\"\nint main(void) { { WHYSLOW_REGION(\"work\"); } whyslow_pause(); }";
    fs::write(shop.path("pauses.c"), source).unwrap();
    let run = shop.build("pauses", "").record(Access::Own, "--repeat 3 ./pauses");
    assert_eq!(run.profile.instances.len(), 3);
}

/// The different weights of the timer's samples in order of time, in microseconds.
fn periods(run: &Recorded) -> Vec<u64> {
    let timed = run
        .profile
        .samples
        .iter()
        .filter(|sample| !sample.inferred && sample.mode == whyslow_profile::SampleMode::User);
    let mut periods = Vec::from_iter(timed.map(|sample| sample.weight_ns / 1000));
    periods.dedup();
    periods
}

#[test]
fn the_rate_falls_in_children_too_and_the_weights_follow_it() {
    let shop = workshop();
    shop.build("nested", "");
    fs::write(shop.path("script"), "./nested 1.5; true").unwrap();
    for access in [Access::Own, Access::Unprivileged] {
        if !doctor_allows(&shop, access.limits(), "perf_event") {
            return skip("there is no perf_event");
        }
        let run = shop.record(access, "--lookahead off sh script");
        let seen = periods(&run);
        assert!(seen.is_sorted() && seen.last() > Some(&3000), "{access:?}: {seen:?}");
        assert_eq!(Some(&(run.profile.run.period_ns / 1000)), seen.last());
        // No time is counted twice. The timer also runs while a host has taken the CPU away.
        let sampled_ns: u64 = run.profile.samples.iter().map(|sample| sample.weight_ns).sum();
        assert!(sampled_ns < run.profile.totals.wall_ns / 100 * 105, "{access:?}");
        assert_eq!(periods(&shop.record(access, "--lookahead off -F 1000 ./nested 0.2")).len(), 1);
    }
}
