//! What is recorded, and how a recording ends.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use whyslow_sys::signals;
use whyslow_testkit::{Access, skip, wait_until};

use crate::{doctor_allows, stderr, workshop};

const SIGINT: i32 = 2;

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    let shop = workshop();
    fs::write(shop.path("script"), "read line; echo \"got $line\"; exit 7").unwrap();
    fs::write(shop.path("input"), "hello\n").unwrap();
    let output =
        shop.whyslow("", "sh script").stdin(fs::File::open(shop.path("input")).unwrap()).output().unwrap();
    assert_eq!((&output.stdout[..], output.status.code()), (&b"got hello\n"[..], Some(7)));
    assert!(stderr(&output).contains("exit status 7") && stderr(&output).contains("Too few samples"));
    assert_eq!(shop.recorded().json["run"]["exit_code"], 7);
    assert_eq!(fs::metadata(shop.path("whyslow.data")).unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(shop.path("script"), "kill -TERM $$").unwrap();
    assert_eq!(shop.run("", "sh script").status.code(), Some(128 + 15));
}

#[test]
fn the_command_inherits_nothing_of_ours() {
    let shop = workshop();
    fs::write(
        shop.path("script"),
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; nice; ls /proc/self/fd",
    )
    .unwrap();
    let alone = shop.confined("", "/bin/sh", "script").output().unwrap();
    assert_eq!(shop.record(Access::Own, "/bin/sh script").stdout, String::from_utf8_lossy(&alone.stdout));
}

#[test]
fn every_thread_and_child_is_sampled() {
    let shop = workshop();
    shop.build("threads", "");
    for access in Access::ALL {
        let run = shop.record(access, "./threads 6 0.15");
        assert_eq!(run.busy_threads("worker-"), 6, "{access:?}");
        assert!(run.share(|stack| stack.has(&["in_child", "main"])) > 0.0, "{access:?}");
    }
}

#[test]
fn a_running_process_is_recorded_and_runs_on() {
    let shop = workshop();
    shop.build("nested", "");
    for access in Access::ALL {
        if !doctor_allows(&shop, access.limits(), "ptrace_attach") {
            return skip("Yama forbids attaching");
        }
        let mut target = shop.start(&mut shop.confined(access.limits(), "./nested", "600"));
        let run = shop.record(access, &format!("-p {} --duration 0.6 --interrupt", target.0.id()));
        assert!(run.share(|stack| stack.has(&["leaf", "main"])) > 0.5, "{access:?}");
        assert!(run.json["run"]["exit_code"].is_null() && target.0.try_wait().unwrap().is_none());
    }
}

#[test]
fn a_running_process_is_interrupted_only_on_request() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "ptrace_attach") {
        return skip("Yama forbids attaching");
    }
    let target = shop.start(&mut shop.build("nested", "").confined("", "./nested", "600"));
    let output = shop.run("refuse=perf", &format!("record -p {} --duration 0.1", target.0.id()));
    assert_eq!(output.status.code(), Some(1));
    assert!(
        stderr(&output).contains("--interrupt") && stderr(&output).contains("seccomp"),
        "{}",
        stderr(&output)
    );
    assert!(!shop.path("whyslow.data").exists());
}

#[test]
fn recording_a_process_ends_when_it_does() {
    let shop = workshop();
    shop.shell("cc -g -O2 plugin.c -o host -ldl; cc -g -O2 -shared -fPIC -DNAME=work plugin.c -o plugin.so");
    if !doctor_allows(&shop, "", "ptrace_attach") && !doctor_allows(&shop, "", "perf_event") {
        return skip("this machine forbids attaching");
    }
    let target = shop.start(&mut shop.confined("", "./host", ""));
    let mut recorder =
        shop.whyslow("", &format!("record -p {}", target.0.id())).stderr(Stdio::null()).spawn().unwrap();
    wait_until("recording has begun", || shop.path("whyslow.data").exists());
    fs::write(shop.path("stop"), "").unwrap();
    assert!(recorder.wait().unwrap().success());
    assert_eq!(shop.recorded().json["run"]["complete"], true);
}

#[test]
fn the_whole_system_includes_our_program() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "system_wide") {
        return skip("recording the whole system needs root");
    }
    let target = shop.start(&mut shop.build("nested", "").confined("", "./nested", "600"));
    shop.text("record -a --duration 0.6");
    let report = shop.text(&format!("report --process {} --callers leaf", target.0.id()));
    assert!(report.contains("middle") && report.contains("main"), "{report}");
    assert!(shop.recorded().json["waits"].is_null());
}

#[test]
fn delay_and_duration_choose_the_part_that_is_recorded() {
    let shop = workshop();
    shop.build("nested", "").build("split", "");
    fs::write(shop.path("script"), "./split 0.1; sleep 2.2; ./nested 0.3").unwrap();
    let first = shop.record(Access::Own, "--duration 2s sh script");
    assert!(first.function("leaf").is_null() && shop.path("finished").exists());
    assert_eq!(first.json["run"]["wall_s"], 2.0);

    fs::write(shop.path("script"), "timeout 0.1 ./split; sleep 2.2; ./nested 0.3").unwrap();
    let second = shop.record(Access::Own, "--delay 2000 sh script");
    assert!(second.function("compute").is_null() && second.self_share("leaf") > 0.3);
}

/// The samples in the profile as far as it is written.
fn samples_so_far(shop: &whyslow_testkit::Workshop) -> usize {
    fs::File::open(shop.path("whyslow.data"))
        .ok()
        .and_then(|file| whyslow_profile::read(file).ok())
        .map_or(0, |profile| profile.samples.iter().filter(|sample| !sample.inferred).count())
}

#[test]
fn an_interrupt_gives_the_report_so_far() {
    let shop = workshop();
    let mut recorder =
        shop.start(shop.build("nested", "").whyslow("", "./nested 100").stderr(Stdio::piped()));
    wait_until("there are samples", || samples_so_far(&shop) > 100);
    signals::send(recorder.0.id() as i32, SIGINT).unwrap();
    let mut report = String::new();
    recorder.0.stderr.take().unwrap().read_to_string(&mut report).unwrap();
    assert!(report.contains("leaf") && report.contains("killed by signal 2"), "{report}");
    assert_eq!(recorder.0.wait().unwrap().code(), Some(128 + SIGINT));
}

#[test]
fn after_a_kill_the_program_runs_on_and_the_file_opens() {
    for access in Access::ALL {
        let shop = workshop();
        let recorder = shop.start(&mut shop.build("nested", "").whyslow(access.limits(), "./nested 3"));
        wait_until("there are samples", || samples_so_far(&shop) > 50);
        drop(recorder);
        wait_until("the program has finished", || shop.path("finished").exists());
        let run = shop.recorded();
        assert!(
            run.json["samples"]["total"].as_u64() > Some(50) && run.warnings("file is cut short").len() == 1,
            "{access:?}: {}",
            run.json["samples"]
        );
    }
}

#[test]
fn a_cgroup_is_recorded_and_nothing_else() {
    let shop = workshop();
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let root = mounts.lines().find(|line| line.contains(" cgroup2 ")).and_then(|line| line.split(' ').nth(1));
    let unit = format!("whyslow-test-{}", std::process::id());
    let Some(group) =
        root.map(|root| format!("{root}/{unit}.service")).filter(|group| fs::create_dir(group).is_ok())
    else {
        return skip("making a cgroup needs root and cgroup v2");
    };
    struct Remove(String);
    impl Drop for Remove {
        fn drop(&mut self) {
            let _ = fs::remove_dir(&self.0);
        }
    }
    let _remove = Remove(group.clone());
    shop.build("nested", "");
    let [inside, _outside] = [(); 2].map(|()| shop.start(&mut shop.confined("nobody", "./nested", "600")));
    fs::write(format!("{group}/cgroup.procs"), inside.0.id().to_string()).unwrap();
    for access in Access::ALL {
        let run = shop.record(access, &format!("--cgroup {unit} --duration 0.6 --interrupt"));
        assert_eq!(
            run.list("threads").iter().map(|thread| &thread["pid"]).collect::<Vec<_>>(),
            [inside.0.id()],
            "{access:?}"
        );
        assert!(run.share(|stack| stack.has(&["leaf", "main"])) > 0.5, "{access:?}");
    }
}
