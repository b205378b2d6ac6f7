//! Large, starved and odd recordings end with a whole report.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use whyslow_testkit::{Access, Recorded, Workshop};

use crate::{stderr, workshop};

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
#[ignore = "starts thousands of threads and processes; `cargo xtask toolchains` runs it"]
fn thousands_of_threads_and_processes() {
    let shop = workshop();
    let threads = record_with_descriptors(shop.build("threads", ""), 1024, "./threads 2000 0.002");
    assert!(threads.json["run"]["complete"] == true && threads.self_share("worker") > 0.0);
    fs::write(shop.path("many.sh"), "for run in $(seq 10000); do /bin/true; done; echo done").unwrap();
    let processes = record_with_descriptors(&shop, 1024, "sh many.sh");
    assert!(processes.json["run"]["complete"] == true && processes.json["run"]["exit_code"] == 0);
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
