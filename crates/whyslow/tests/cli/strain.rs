//! Large, starved and odd recordings end with a whole report.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use whyslow_sys::{procfs, signals};
use whyslow_testkit::{Access, Guard, Recorded, Workshop, skip, wait_until};

use crate::{doctor_allows, stderr, workshop};

const SIGCONT: i32 = 18;

fn record_with_descriptors(shop: &Workshop, descriptors: u32, command: &str) -> Recorded {
    let whyslow = shop.binary().display();
    shop.shell(&format!("ulimit -n {descriptors}; WHYSLOW_COUNTERS=off '{whyslow}' record {command}"));
    shop.recorded()
}

#[test]
fn few_descriptors_are_enough() {
    let shop = workshop();
    let run = record_with_descriptors(shop.build("threads", ""), 64, "./threads 100 0.01");
    assert!(run.json["run"]["complete"] == true && run.self_share("worker") > 0.0, "{}", run.json);
}

#[test]
fn few_descriptors_are_enough_to_attach_to_many_threads() {
    let shop = workshop();
    if !doctor_allows(&shop, "", "perf_event") {
        return skip("perf_event is not allowed here");
    }
    let source = "#include \"common.h\"
        static void *rest(void *unused) { pause(); return unused; }
        NOINLINE void work(void) { BURN(600); }
        int main(void) {
            for (int count = 0; count < 1000; count++) CHECK(!pthread_create(&(pthread_t){0}, NULL, rest, NULL));
            close(creat(\"started\", 0666));
            work();
        }";
    fs::write(shop.path("crowd.c"), source).unwrap();
    let target = shop.start(&mut shop.build("crowd", "").confined("", "./crowd", ""));
    let descriptors = 64 + 4 * procfs::online_cpus().len() as u32;
    let run = record_with_descriptors(&shop, descriptors, &format!("-p {} --duration 1", target.0.id()));
    assert!(run.self_share("work") > 0.0, "{}", run.json["functions"]);
    assert_eq!(run.warnings("of 1001 threads could not be sampled").len(), 1);
}

#[test]
#[ignore = "starts thousands of threads and processes; `cargo xtask toolchains` runs it"]
fn thousands_of_threads_and_processes() {
    let shop = workshop();
    shop.build("threads", "");
    fs::write(shop.path("many.sh"), "for run in $(seq 10000); do /bin/true; done; echo done").unwrap();
    for sampler in ["", "--sampler ptrace"] {
        let threads = record_with_descriptors(&shop, 1024, &format!("{sampler} ./threads 2000 0.002"));
        let processes = record_with_descriptors(&shop, 1024, &format!("{sampler} sh many.sh"));
        for run in [&threads, &processes] {
            assert!(run.json["run"]["complete"] == true && run.json["run"]["exit_code"] == 0, "{sampler}");
        }
        assert!(threads.sampler() == "ptrace" || threads.self_share("worker") > 0.0);
        // What no sample saw has rows of its own, so the time adds up all the same.
        let counted_s: f64 =
            ["user_s", "system_s"].iter().filter_map(|key| threads.json["run"][key].as_f64()).sum();
        let shown_s = threads.profile.samples.iter().map(|sample| sample.weight_ns as f64 / 1e9).sum::<f64>();
        assert!(counted_s > 3.0 && shown_s > 0.9 * counted_s, "{sampler}: {shown_s} of {counted_s}");
    }
}

/// whyslow stands still while `nested` fills its buffers, until `script` or the command's end lets it go on.
fn check_losses(script: &str) {
    let shop = workshop();
    if !doctor_allows(&shop, "", "perf_event") {
        return skip("perf_event is not allowed here");
    }
    fs::write(shop.build("nested", "").path("script"), format!("kill -STOP $PPID; {script}")).unwrap();
    // Without ptrace, since a thread that it had stopped would stand still with it.
    let mut recorder = Guard(
        shop.whyslow("refuse=ptrace", "record -F 4000 sh script").stderr(Stdio::null()).spawn().unwrap(),
    );
    let id = recorder.0.id() as i32;
    wait_until("the command has ended", || {
        shop.path("finished").exists() && !procfs::children(id).into_iter().any(procfs::is_alive)
    });
    signals::send(id, SIGCONT).unwrap();
    assert!(recorder.0.wait().unwrap().success());
    let run = shop.recorded();
    let [kept, lost] = ["total", "lost"].map(|key| run.json["samples"][key].as_u64().unwrap());
    // Of the 2,400 that its CPU time was worth.
    assert!(lost > 0 && kept + lost > 1200, "{kept} kept, {lost} lost");
    assert_eq!(run.warnings("lost").len(), 1, "{}", run.json["warnings"]);
}

#[test]
fn lost_samples_are_counted() {
    check_losses("./nested 0.6; kill -CONT $PPID; sleep 1; ./nested 0.1");
}

#[test]
fn samples_that_are_lost_at_the_very_end_are_counted() {
    let release: String = procfs::kernel_setting("osrelease").unwrap();
    if release.split('.').next().unwrap().parse::<u32>().unwrap() < 6 {
        return skip("only Linux 6.0 and later keep count of those");
    }
    check_losses("./nested 0.6");
}

#[test]
fn any_thread_may_call_exec_during_stops() {
    let shop = workshop();
    shop.build("execs", "");
    for options in ["--lookahead off", ""] {
        let args = format!("record --sampler ptrace -F 5000 {options} ./execs 30");
        let mut recorder = Guard(shop.whyslow("", &args).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the recording has ended", || recorder.0.try_wait().unwrap().is_some());
        let run = shop.recorded();
        assert!(
            run.json["run"]["exit_code"] == 0 && run.self_share("last_round") > 0.0,
            "{}",
            run.json["functions"]
        );
    }
}

#[test]
fn a_binary_that_is_cut_short_meanwhile_costs_only_its_names() {
    let shop = workshop();
    // Its samples are still on their way when it is emptied.
    fs::write(shop.path("script"), "./first 0.2; true > first; ./nested 0.3").unwrap();
    shop.build("nested", "").shell("cp nested first");
    let run = shop.record(Access::Own, "sh script");
    assert!(run.json["run"]["complete"] == true && run.self_share("leaf") > 0.2, "{}", run.json["functions"]);
}

#[test]
fn damaged_debug_information_costs_no_names() {
    let shop = workshop();
    shop.build("nested", "");
    for section in ["info", "abbrev", "line", "str", "rnglists"] {
        let path = shop.path("section");
        shop.shell(&format!("objcopy --dump-section .debug_{section}=section nested unused"));
        let mut bytes = fs::read(&path).unwrap();
        bytes.iter_mut().skip(13).step_by(7).for_each(|byte| *byte ^= 0xb5);
        fs::write(&path, bytes).unwrap();
        shop.shell(&format!("objcopy --update-section .debug_{section}=section nested damaged"));
        let run = shop.record(Access::Own, "--lookahead off ./damaged 0.2");
        assert!(run.self_share("leaf") > 0.3, "{section}: {}", run.json["functions"]);
    }
}

#[test]
fn names_need_not_be_utf8() {
    let shop = workshop();
    let [program, profile] = [&b"./caf\xe9"[..], b"caf\xe9.data"].map(OsStr::from_bytes);
    fs::rename(shop.build("nested", "").path("nested"), shop.path(program)).unwrap();
    let live =
        shop.whyslow("", "-o").args([profile, program, OsStr::from_bytes(b"0.2\xff")]).output().unwrap();
    assert!(live.status.success() && stderr(&live).contains("leaf"), "{}", stderr(&live));
    let stored = shop.whyslow("", "report --json").arg(profile).output().unwrap();
    let json: serde_json::Value = serde_json::from_slice(&stored.stdout).unwrap();
    assert_eq!(json["run"]["command"][0], "./caf\u{fffd}");

    // A folder, and with it the paths in DWARF, and a function.
    shop.shell(
        r#"odd=$(printf 'd\351'); mkdir $odd; cp nested.c common.h $odd; cd $odd; cc -O2 -g nested.c -o ../odd
           objcopy --redefine-sym outer=outer$odd ../odd"#,
    );
    for access in Access::ALL {
        let run = shop.record(access, "./odd");
        assert!(run.share(|stack| stack.has(&["leaf", "middle", "main"])) > 0.5, "{access:?}");
    }
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    let shop = workshop();
    shop.build("nested", "").record(Access::Own, "./nested 0.2");
    for args in
        ["report", "report --json", "annotate leaf", "explain divider", "events list", "--completions zsh"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shop.whyslow("", args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{args}: {}", stderr(&output));
    }
}
