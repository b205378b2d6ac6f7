//! A program behaves under whyslow as it does alone. `cargo xtask harm` makes many more runs of `blocking`.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use whyslow_sys::signals;
use whyslow_testkit::harm::{Run, Setup, Trial, Verdict, fraction, run_all};
use whyslow_testkit::{Access, Workshop, is_root, skip, wait_until};

use crate::{stderr, workshop};

const SIGCONT: i32 = 18;
const SIGTSTP: i32 = 20;
/// So that a short run has as many stops as a long one.
const MANY_STOPS: &str = "-F 5000 --lookahead 5000";

fn with_blocking() -> Workshop {
    let shop = workshop();
    // It builds in half the time.
    shop.build("blocking", "-Og");
    shop
}

fn attachable(shop: &Workshop) -> Vec<Setup> {
    let setups: Vec<_> = Setup::ALL.into_iter().filter(|setup| setup.can_attach(shop)).collect();
    if setups.is_empty() {
        skip("attaching without harm needs perf_event");
    }
    setups
}

/// Whether the failure is one of the ptrace sampler's races, which docs/recording.md lists and `xtask harm` counts. They
/// cut a call short once in hundreds of runs, so a fault of any other kind shows again when its seed is repeated.
fn is_known_race(shop: &Workshop, verdict: &Verdict) -> bool {
    let is_cut_short =
        |failure: &String| failure.contains(" gave ") || failure.contains("*tail == *head + 1");
    verdict.failure.as_ref().is_some_and(is_cut_short)
        && !verdict.trial.setup.can_attach(shop)
        && (0..5).filter(|_| verdict.trial.run(shop).failure.is_some()).count() <= 1
}

/// One trial for each variant under each setup, each with a seed of its own.
fn assert_harmless<T>(shop: &Workshop, setups: &[Setup], variants: &[T], vary: impl Fn(Trial, &T) -> Trial) {
    let pairs = setups.iter().flat_map(|setup| variants.iter().map(move |variant| (*setup, variant)));
    let trials: Vec<_> = (pairs.zip(1..))
        .map(|((setup, variant), seed)| vary(Trial { seconds: 0.25, ..Trial::new(setup, seed) }, variant))
        .collect();
    let verdicts = run_all(shop, &trials, 4);
    let mut skipped: Vec<_> = verdicts.iter().flat_map(|verdict| &verdict.skipped).collect();
    skipped.sort();
    skipped.dedup();
    skipped.into_iter().for_each(|case| skip(case));
    let (known, failures): (Vec<_>, Vec<_>) = (verdicts.iter().filter(|verdict| verdict.failure.is_some()))
        .partition(|verdict| is_known_race(shop, verdict));
    known.iter().for_each(|verdict| skip(&format!("a rare race of the ptrace sampler: {verdict}")));
    let failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
    assert!(failures.is_empty(), "{} of {} failed:\n{}", failures.len(), trials.len(), failures.join("\n"));
}

#[test]
fn every_blocking_call_gives_what_it_gives_alone() {
    let shop = with_blocking();
    let list = shop.shell("./blocking list");
    let cases: Vec<_> = list.lines().collect();
    shop.shell(&format!("./blocking 1 0 plain {} >&2", cases.join(" ")));
    let groups: Vec<_> = cases.chunks(18).map(|group| format!("plain {}", group.join(" "))).collect();
    assert_harmless(&shop, &Setup::ALL, &groups, |trial, words| Trial { words: words.clone(), ..trial });
}

#[test]
fn a_program_of_any_manner_notices_nothing() {
    let shop = with_blocking();
    let list = shop.shell("./blocking manners");
    let manners: Vec<_> = list.lines().filter(|manner| *manner != "plain").collect();
    assert_harmless(&shop, &Setup::ALL, &manners, |trial, manner| Trial {
        words: manner.to_string(),
        ..trial
    });
}

#[test]
fn a_kill_at_any_moment_changes_nothing() {
    // Half of them spend their time in writes that are partly done.
    let writes = "pipe-write-read pty-writev-readv unix-sendmsg-recv tcp-write-read";
    assert_harmless(&with_blocking(), &Setup::ALL, &["", writes].repeat(3), |trial, words| Trial {
        words: words.to_string(),
        kills: true,
        ..trial
    });
}

#[test]
fn a_running_process_notices_nothing() {
    let shop = with_blocking();
    let kills = [false, true].repeat(4);
    assert_harmless(&shop, &attachable(&shop), &kills, |trial, kills| Trial {
        attaches: true,
        kills: *kills,
        ..trial
    });
}

/// `command` exits with `status` under each of `setups`.
fn assert_exits(shop: &Workshop, setups: &[Setup], command: &str, status: Option<i32>) {
    for setup in setups {
        let output =
            shop.run(setup.access.limits(), &format!("record {} {MANY_STOPS} {command}", setup.options()));
        assert_eq!(output.status.code(), status, "{setup}: {command}: {}", stderr(&output));
        // The next may be another user's.
        fs::remove_file(shop.path("whyslow.data")).unwrap();
    }
}

fn status_alone(shop: &Workshop, limits: &str, program: &str, args: &str) -> Option<i32> {
    shop.confined(limits, program, args).output().unwrap().status.code()
}

#[test]
fn a_loaded_server_loses_no_request() {
    let shop = workshop();
    assert_exits(shop.build("echo_server", ""), &Setup::ALL, "./echo_server 0.2", Some(0));
}

#[test]
fn a_sanitized_program_exits_as_it_does_alone() {
    let shop = workshop();
    for sanitizer in ["address", "leak", "thread"] {
        let program = format!("./{sanitizer}");
        let build = format!("cc -O1 -g -pthread -fsanitize={sanitizer} sanitized.c -o {program}");
        if !shop.shell(&format!("{build} && {program} && echo works || true")).contains("works") {
            skip(&format!("-fsanitize={sanitizer} does not build or does not run here"));
            continue;
        }
        assert_exits(&shop, &Setup::ALL, &program, Some(0));
        // Only this one: AddressSanitizer has the same status for a leak as for a check that failed.
        if sanitizer == "leak" {
            assert_eq!(status_alone(&shop, "", &program, "leak"), Some(23));
            assert_exits(&shop, &Setup::ALL[..2], "./leak leak", Some(23));
        }
    }
}

#[test]
fn a_program_can_use_ptrace_itself() {
    let shop = workshop();
    shop.build("tracer", "");
    for way in ["attach", "seize", "traceme"] {
        if status_alone(&shop, "nobody", "./tracer", way) != Some(0) {
            return skip("this machine forbids ptrace");
        }
        assert_exits(&shop, &Setup::ALL, &format!("./tracer {way}"), Some(0));
    }
    assert_exits(&shop, &Setup::ALL, "./tracer self", Some(0));
}

#[test]
fn a_set_user_id_program_gets_its_rights() {
    if !is_root() {
        return skip("giving a file to another user needs root");
    }
    let shop = workshop();
    // To a user with no rights worth having, since anyone can reach the folder.
    shop.build("privileged", "").shell("cp privileged copy; chown 65533 copy && chmod 4755 copy || true");
    if status_alone(&shop, "nobody", "./privileged", "./copy") != Some(0) {
        return skip("set-user-ID has no effect in the temporary folder");
    }
    // The filter that refuses perf_event itself sets no_new_privs.
    let setups: Vec<_> = Setup::ALL.into_iter().filter(|setup| setup.access != Access::NoPerf).collect();
    assert_exits(&shop, &setups, "./privileged ./copy", Some(0));
}

/// Whether whyslow has stopped or ended.
fn is_still(run: &Run) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", run.recorder.0.id())).unwrap();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 'Z']))
}

fn has_sample_after(run: &Run, time: Duration) -> bool {
    let profile = fs::File::open(&run.profile).ok().and_then(|file| whyslow_profile::read(file).ok());
    let is_later =
        |sample: &whyslow_profile::Sample| !sample.inferred && u128::from(sample.time_ns) > time.as_nanos();
    profile.is_some_and(|profile| profile.samples.iter().any(is_later))
}

fn stop_and_continue_whyslow(shop: &Workshop, trial: &Trial) {
    let start = Instant::now();
    let mut run = trial.start(shop);
    let whyslow = run.recorder.0.id() as i32;
    let has_started = run.makes_progress();
    let is_unharmed = has_started
        && (0..12).all(|round| {
            sleep(Duration::from_millis(40).mul_f64(fraction(trial.seed, 100 + round)));
            signals::send(whyslow, SIGTSTP).unwrap();
            wait_until("whyslow has stopped", || is_still(&run));
            let makes_progress = run.makes_progress();
            signals::send(whyslow, SIGCONT).unwrap();
            makes_progress
        });
    // A profile's times count from later than `start`.
    let continued = start.elapsed();
    // The ptrace sampler's timers can end while whyslow is stopped, as docs/recording.md says.
    if is_unharmed && trial.setup.can_attach(shop) {
        wait_until("recording has gone on", || has_sample_after(&run, continued) || !run.makes_progress());
    }
    let verdict = run.finish();
    assert!(verdict.failure.is_none(), "{verdict}");
}

#[test]
fn stopping_whyslow_never_stops_the_program() {
    let shop = &with_blocking();
    let launched = Setup::ALL.map(|setup| (setup, false));
    let attached = attachable(shop).into_iter().map(|setup| (setup, true));
    std::thread::scope(|scope| {
        for ((setup, attaches), seed) in launched.into_iter().chain(attached).zip(1..) {
            let words = "busy nanosleep eventfd-read".into();
            let trial = Trial { words, attaches, ..Trial::new(setup, seed) };
            scope.spawn(move || stop_and_continue_whyslow(shop, &trial));
        }
    });
}

/// Runs `whyslow OPTIONS ./repl` on a terminal, through `keys`, which `programs/terminal.c` explains and checks.
fn on_a_terminal(keys: &str, options: &str) {
    let shop = workshop();
    shop.build("terminal", "").build("repl", "");
    let mut command = shop.confined("", "./terminal", keys);
    let output = command.arg(shop.binary()).args(options.split_whitespace()).arg("./repl").output().unwrap();
    let screen = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(7), "{options}: {}{screen}", stderr(&output));
    assert!(screen.contains("wall time") && screen.contains("exit status 7"), "{options}: {screen}");
}

#[test]
fn ctrl_z_and_fg_work() {
    for options in ["", MANY_STOPS, "--sampler ptrace"] {
        on_a_terminal("suspend 30", options);
    }
}

#[test]
fn a_repl_survives_ctrl_c_twice_in_quick_succession() {
    on_a_terminal("interrupt 0", "");
}

#[test]
fn a_repl_survives_ctrl_c_twice_far_apart() {
    on_a_terminal("interrupt 2500", "");
}
