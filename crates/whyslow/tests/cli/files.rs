//! No command costs its user a file, or shows one to other users.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use whyslow_testkit::{Access, Guard, Workshop, quoted, skip, wait_until};

use crate::{stderr, workshop};

/// The command line that the profile at `path` recorded, and whether it is whole.
#[track_caller]
fn run_in(shop: &Workshop, path: &str) -> (String, bool) {
    let profile = whyslow_profile::read(fs::File::open(shop.path(path)).expect(path)).expect(path);
    (profile.run.command.join(" "), profile.totals.finished)
}

fn whole(command: &str) -> (String, bool) {
    (command.into(), true)
}

fn profile_files(shop: &Workshop) -> String {
    shop.shell("ls -A | grep whyslow.data | LC_ALL=C sort | xargs")
}

#[test]
fn a_recording_replaces_only_profiles() {
    let shop = workshop();
    shop.text("record -o kept true");
    shop.shell(
        "echo precious > notes; ln -s notes link; ln notes hard; cp notes kept.old; printf PERFILE2 > perf.data
         cp kept linked; ln -s notes linked.old",
    );
    let before = shop.shell("ls -A; cksum notes hard kept* linked* perf.data");
    for command in ["record", "calls", ""] {
        for path in ["notes", "link", "hard", "kept", "linked", "perf.data"] {
            let output = shop.run("", &format!("{command} -o {path} touch ran"));
            let said = stderr(&output);
            assert!(output.status.code() == Some(125) && said.contains("would be lost"), "{path}: {said}");
        }
    }
    assert_eq!(shop.run("", "-o same --html ./same touch ran").status.code(), Some(2));
    assert_eq!(shop.shell("ls -A; cksum notes hard kept* linked* perf.data"), before);

    // An empty file is no profile, so it pushes none out.
    shop.shell("touch empty; cp kept empty.old");
    shop.text("record -o empty echo new");
    assert_eq!([run_in(&shop, "empty"), run_in(&shop, "empty.old")], [whole("echo new"), whole("true")]);
}

#[test]
fn runs_in_turn_leave_the_last_two_profiles() {
    let shop = workshop();
    for (access, word) in Access::ALL.into_iter().zip(["1", "2", "3"]) {
        shop.record(access, &format!("echo {word}"));
    }
    assert_eq!(profile_files(&shop), "whyslow.data whyslow.data.old\n");
    assert_eq!(run_in(&shop, "whyslow.data.old"), whole("echo 2"));
}

#[test]
fn overlapping_recordings_each_keep_a_file_and_name_it() {
    let shop = workshop();
    shop.text("record echo earlier");
    fs::write(shop.build("nested", "").path("hold"), "touch started; read line || ./nested 0.2").unwrap();
    let start = |args: &str| shop.start(shop.whyslow("", args).stdin(Stdio::piped()).stderr(Stdio::piped()));
    let end = |mut recorder: Guard| {
        drop(recorder.0.stdin.take());
        let mut said = String::new();
        recorder.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(recorder.0.wait().unwrap().success(), "{said}");
        said
    };
    let [first, second, third] = ["record sh hold 1", "record sh hold 2", "sh hold 3"].map(start);
    assert!(end(second).contains("`whyslow report whyslow.data.2`"));
    // The name of one that has ended is not used again.
    let fourth = stderr(&shop.run("", "calls echo 4"));
    assert!(
        fourth.contains("this run is in whyslow.data.4") && fourth.contains("-i whyslow.data.4"),
        "{fourth}"
    );
    assert!(end(first).contains("to whyslow.data ("));
    assert!(end(third).contains("More, with -i whyslow.data.3:"));
    let runs = ["", ".2", ".3", ".4", ".old"].map(|ending| run_in(&shop, &format!("whyslow.data{ending}")));
    assert_eq!(runs, ["sh hold 1", "sh hold 2", "sh hold 3", "echo 4", "echo earlier"].map(whole));
    assert_eq!(profile_files(&shop).split(' ').count(), runs.len());
}

#[test]
fn a_killed_recording_gives_its_name_up() {
    let shop = workshop();
    shop.text("record echo 1");
    shop.text("record echo 2");
    fs::write(shop.path("hold"), "touch started; read line").unwrap();
    let recorder = shop.start(shop.whyslow("", "record sh hold").stdin(Stdio::piped()));
    wait_until("it has taken the name", || {
        shop.shell("ls -A").contains("older") && !shop.shell("ls -A").contains(".new")
    });
    drop(recorder);
    shop.text("record echo 3");
    assert_eq!(profile_files(&shop), "whyslow.data whyslow.data.old\n");
    assert_eq!(run_in(&shop, "whyslow.data.old"), ("sh hold".into(), false));
}

#[test]
fn a_profile_that_the_command_removes_or_replaces_is_written_again() {
    let shop = workshop();
    let wait = "until [ -e whyslow.data ]; do sleep 0.01; done; rm whyslow.data";
    fs::write(shop.path("replace"), format!("{wait}; echo precious > whyslow.data")).unwrap();
    assert!(stderr(&shop.run("", "record sh replace")).contains("this run is in whyslow.data.2"));
    assert_eq!(run_in(&shop, "whyslow.data.2"), whole("sh replace"));
    assert_eq!(shop.shell("cat whyslow.data; rm whyslow.data"), "precious\n");

    fs::write(shop.path("remove"), wait).unwrap();
    shop.text("record sh remove");
    assert_eq!(run_in(&shop, "whyslow.data"), whole("sh remove"));
}

#[test]
fn a_file_size_limit_costs_no_profile_and_no_report() {
    let shop = workshop();
    shop.build("nested", "").text("record echo 1");
    shop.text("record echo 2");
    for (limit, args, kept) in [
        ("fsize=20", "record ./nested 0.3", "No file holds this run"),
        ("fsize=600", "./nested 0.3", "Only the start of this run is in whyslow.data.2"),
    ] {
        let output = shop.whyslow(limit, args).env("TMPDIR", shop.path("")).output().unwrap();
        let said = stderr(&output);
        assert!(output.status.code() == Some(125) && said.contains(kept) && said.contains("leaf"), "{said}");
        assert_eq!(run_in(&shop, "whyslow.data"), whole("echo 2"));
        assert_eq!(run_in(&shop, "whyslow.data.old"), whole("echo 1"));
    }
    assert_eq!(run_in(&shop, "whyslow.data.2"), ("./nested 0.3".into(), false));
    assert_eq!(profile_files(&shop), "whyslow.data whyslow.data.2 whyslow.data.old\n");
}

/// Runs `script` on a small disk that has two profiles, and copies the disk to `after`. Returns what it printed.
fn on_small_disk(shop: &Workshop, script: &str) -> Option<String> {
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        skip("a small disk needs `unshare -rm`, which does not work here");
        return None;
    }
    let script = format!(
        "mount -t tmpfs -o size=1m,nr_inodes=64 none disk; cd disk
         export WHYSLOW_COUNTERS=off TMPDIR=../spare
         whyslow() {{ {} \"$@\"; }}
         whyslow record echo 1; whyslow record echo 2
         {script} 2>&1 || echo status $?
         rm -f filler*; cp -a . ../after",
        quoted(shop.binary())
    );
    fs::write(shop.path("script"), script).unwrap();
    Some(shop.shell("rm -rf after spare; mkdir -p disk spare; unshare -rm sh -e script"))
}

/// Fills the disk, and then runs so many programs that the profile outgrows its last block.
const FILL: &str = "cat /dev/zero > filler; for n in $(seq 12); do cp ../nested ../n$n; ../n$n 0.05; done";

#[test]
fn a_full_disk_costs_no_profile_and_no_report() {
    let shop = workshop();
    fs::write(shop.build("nested", "").path("fill"), FILL).unwrap();
    for (script, command) in [
        ("whyslow sh ../fill", "sh ../fill"),
        ("cat /dev/zero > filler || true; whyslow ../nested 0.3", "../nested 0.3"),
        ("seq -f filler%g 64 | xargs touch || true; whyslow ../nested 0.3", "../nested 0.3"),
    ] {
        let Some(said) = on_small_disk(&shop, script) else { return };
        let copy = shop.shell("ls spare/whyslow-*.data").trim().to_owned();
        for part in ["leaf", "Free some space", "status 125", &format!("This run is in ../{copy}")] {
            assert!(said.contains(part), "{script}: {said}");
        }
        assert_eq!(run_in(&shop, &copy), whole(command));
        assert_eq!(shop.shell(&format!("stat -c %a {copy}")), "600\n");
        assert_eq!(run_in(&shop, "after/whyslow.data"), whole("echo 2"));
        assert_eq!(run_in(&shop, "after/whyslow.data.old"), whole("echo 1"));
    }
}

#[test]
fn a_disk_that_is_full_for_a_while_costs_nothing() {
    let shop = workshop();
    fs::write(shop.build("nested", "").path("fill"), format!("{FILL}; rm filler")).unwrap();
    for before in ["true", "cat /dev/zero > filler || true"] {
        let Some(said) = on_small_disk(&shop, &format!("{before}; whyslow record sh ../fill")) else {
            return;
        };
        assert!(!said.contains("status"), "{said}");
        assert_eq!(run_in(&shop, "after/whyslow.data"), whole("sh ../fill"));
        assert_eq!(run_in(&shop, "after/whyslow.data.old"), whole("echo 2"));
    }
}
