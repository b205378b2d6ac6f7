//! No command costs its user a file, or shows one to other users.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use whyslow_testkit::{Access, Guard, Workshop, quoted, skip, wait_until};

use crate::exports::with_stored_profile;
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
        ("cat /dev/zero > filler || true; whyslow --html page ../nested 0.3", "../nested 0.3"),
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

#[test]
fn a_full_disk_keeps_earlier_results_and_prints_the_counts() {
    let shop = workshop();
    let script =
        "whyslow report --html page; whyslow stat --lookahead off -o counts echo earlier; cp page counts ..
        cat /dev/zero > filler || true
        { whyslow report --html page --no-source || whyslow stat --lookahead off -o counts echo later; }";
    let Some(said) = on_small_disk(&shop, script) else { return };
    for part in ["cannot write page", "cannot write counts", "task-clock", "status 125"] {
        assert!(said.contains(part), "{said}");
    }
    let left = shop.shell("cmp page after/page; cmp counts after/counts; ls -A after | xargs");
    assert_eq!(left, "counts page whyslow.data whyslow.data.old\n");
}

#[test]
fn a_continuous_recorder_deletes_nothing_on_a_full_disk() {
    let shop = workshop();
    if !crate::doctor_allows(&shop, "", "perf_event") {
        return skip("perf_event is not allowed here");
    }
    // Each recorder ends with its process, which lasts until the condition holds.
    let script = r#"record() {
            timeout 120 sh -c "until $1; do sleep 0.05; done" &
            whyslow record --every 200ms --duration 100ms --lookahead off -p $! -o shelf 2> ../said
        }
        record '[ $(ls shelf | wc -l) -ge 3 ]'; ls -A shelf > ../before
        cat /dev/zero > filler || true
        record 'grep -q "Free some space" ../said'; cat ../said"#;
    let Some(said) = on_small_disk(&shop, script) else { return };
    assert!(said.contains("Free some space"), "{said}");
    assert_eq!(shop.shell("ls -A after/shelf"), shop.shell("cat before"));
    assert_eq!(shop.shell("find after/shelf -printf '%y %m\n' | sort -u"), "d 700\nf 600\n");
}

/// Commands that write `OUT`, by the kind of their output.
const WRITERS: [&[&str]; 6] = [
    &["report --html OUT", "diff whyslow.data whyslow.data --html OUT"],
    &["export --format folded -o OUT", "export --format folded --waits -o OUT"],
    &["export --format pprof -o OUT", "export whyslow.data whyslow.data --format pprof -o OUT"],
    &["export --format firefox -o OUT"],
    &[
        "stat --lookahead off -o OUT true",
        "stat --lookahead off --json -o OUT true",
        "stat --lookahead off --csv -o OUT true",
        "stat -x ;; -I 10 --per-thread -o OUT sleep 0.05",
        "stat -I 10 -o OUT sleep 0.05",
        "stat -M ipc --csv -o OUT true",
        "stat -M Cache -x ; -I 10 -o OUT sleep 0.05",
        "stat -M ipc -o OUT true",
        "stat --from counted -o OUT",
        "stat --from counted -x \\t -o OUT",
    ],
    &["bench --runs 2 --warmup 0 --save step --file OUT true"],
];

fn with_inputs() -> Workshop {
    let shop = with_stored_profile();
    shop.shell(r"printf '  6,000  cycles\n  3,000  instructions\n' > counted");
    shop
}

#[test]
fn each_output_replaces_its_own_kind_and_is_private() {
    let shop = with_inputs();
    for commands in WRITERS {
        shop.shell("rm -f out link; touch out; ln -s out link");
        // Twice, so that each has its output replaced: once directly, and once through the link.
        for (command, path) in
            ["out", "link"].iter().flat_map(|path| commands.iter().map(move |command| (command, path)))
        {
            let earlier = shop.shell("chmod 666 out; ln -f out hard; cksum hard");
            shop.text(&command.replace("OUT", path));
            let now = shop.shell("test -s out; test -L link; stat -c '%a %h' out; cksum hard");
            assert_eq!(now, format!("600 1\n{earlier}"), "{command}");
        }
    }
}

#[test]
fn no_output_replaces_another_kind() {
    let shop = with_inputs();
    shop.shell(
        "echo precious > notes; ln -s notes link; ln notes hard; gzip < notes > notes.gz; mkdir kinds",
    );
    for (kind, commands) in WRITERS.iter().enumerate() {
        shop.text(&commands[0].replace("OUT", &format!("kinds/{kind}")));
    }
    let state = || shop.shell("ls -A . kinds; cksum notes* link hard whyslow.data kinds/*");
    let before = state();
    for (kind, commands) in WRITERS.iter().enumerate() {
        let others = (0..WRITERS.len()).filter(|other| *other != kind).map(|other| format!("kinds/{other}"));
        for path in others.chain(["notes", "link", "hard", "notes.gz", "whyslow.data"].map(String::from)) {
            let output = shop.run("", &commands[0].replace("OUT", &path));
            assert!(!output.status.success() && stderr(&output).contains(&path), "{}: {path}", commands[0]);
        }
    }
    // The refusal comes before the command runs, or the input is read.
    for command in
        ["stat -o notes touch ran", "--html notes touch ran", "export missing --format pprof -o notes"]
    {
        assert!(stderr(&shop.run("", command)).contains("would be lost"), "{command}");
    }
    assert_eq!(shop.run("", "stat -o kinds/4 no-such-program").status.code(), Some(127));
    assert_eq!(state(), before);

    fs::write(shop.path("script"), "echo precious > late").unwrap();
    assert!(stderr(&shop.run("", "stat --lookahead off -o late sh script")).contains("would be lost"));
    assert_eq!(shop.shell("cat late"), "precious\n");
}

#[test]
fn pipes_devices_and_descriptors_are_written_to_and_never_emptied() {
    let shop = with_inputs();
    let whyslow = quoted(shop.binary());
    for command in ["export --format folded -o", "report --html", "stat --from counted -o"] {
        shop.shell(&format!(
            "rm -f fifo; mkfifo fifo; {whyslow} {command} plain; {whyslow} {command} /dev/null
             cat fifo > read & {whyslow} {command} fifo; wait; cmp read plain
             {whyslow} {command} /dev/stdout | cmp - plain
             {{ echo before; {whyslow} {command} /dev/stdout; echo after; }} > log
             {whyslow} {command} /dev/fd/5 5>> log
             {{ echo before; cat plain; echo after; cat plain; }} | cmp - log; rm plain"
        ));
    }
    let said =
        shop.shell(&format!("{whyslow} record -o /dev/stdout true 2>&1 > redirected; stat -c %a redirected"));
    assert!(said.contains("samples") && said.ends_with("600\n"), "{said}");
    assert_eq!(run_in(&shop, "redirected"), whole("true"));
}

#[test]
fn a_file_in_a_closed_folder_is_written_in_place() {
    let shop = with_inputs();
    let owner = if whyslow_testkit::is_root() { "chown 65534 closed/*" } else { "true" };
    shop.shell(&format!(
        "mkdir closed; touch closed/out; echo precious > closed/notes; {owner}; chmod 555 closed"
    ));
    let statuses = ["out", "out", "notes"]
        .map(|name| shop.run("nobody", &format!("stat --from counted -o closed/{name}")).status.code());
    let left = shop
        .shell("chmod 755 closed; stat -c %a closed/out; grep -c ' cycles$' closed/out; cat closed/notes");
    assert_eq!((statuses, &*left), ([Some(0), Some(0), Some(1)], "600\n1\nprecious\n"));
}

#[test]
fn parquet_is_private_throughout() {
    let shop = with_stored_profile();
    let export = format!("{} export --format parquet -o", quoted(shop.binary()));
    shop.shell(&format!("umask 0; mkdir there; {export} new; {export} there"));
    assert_eq!(shop.shell("find new there/* -printf '%y %m\n' | sort -u"), "d 700\nf 600\n");
}

#[test]
fn manual_pages_are_public_and_replace_only_their_own() {
    let shop = workshop();
    let write = format!("{} --man-pages man", quoted(shop.binary()));
    assert_eq!(shop.shell(&format!("umask 022; {write}; {write}; stat -c %a man/* | sort -u")), "644\n");
    shop.shell("rm man/*; echo precious > man/whyslow-diff.1");
    assert!(stderr(&shop.run("", "--man-pages man")).contains("would be lost"));
    assert_eq!(shop.shell("ls -A man; cat man/*"), "whyslow-diff.1\nprecious\n");
}
