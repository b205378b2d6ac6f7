//! What comes with an installed whyslow: manual pages, completions and `cargo whyslow`.

use std::fs;
use std::process::Command;

use crate::{stderr, workshop};

#[test]
fn every_command_has_a_manual_page_and_completions() {
    let shop = workshop();
    shop.text("--man-pages man/man1");
    let help = shop.text("--help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"report"), "{help}");
    let scripts = ["bash", "zsh", "fish"].map(|shell| shop.text(&format!("--completions {shell}")));
    for command in commands {
        let page = fs::read_to_string(shop.path(format!("man/man1/whyslow-{command}.1"))).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && scripts.iter().all(|script| script.contains(command)));
    }
    assert!(shop.shell("cat man/man1/cargo-whyslow.1").contains(r"\-\-example"));
    fs::write(shop.path("complete.bash"), &scripts[0]).unwrap();
    let offered = shop.shell(
        "bash -c '. ./complete.bash; COMP_WORDS=(whyslow report --tr); COMP_CWORD=2; _whyslow whyslow --tr report; echo ${COMPREPLY[@]}'",
    );
    assert_eq!(offered.trim(), "--tree");
    let refused = shop.run("", "--man-pages complete.bash/pages");
    assert!(refused.status.code() == Some(1) && stderr(&refused).contains("cannot write into"));
}

#[test]
fn cargo_whyslow_profiles_each_kind_of_target_with_lines() {
    const WORK: &str = "#[inline(never)]
fn churn() {
    assert!(!cfg!(debug_assertions));
    (0..200_000_000u64).for_each(|step| { std::hint::black_box(step); });
}
";
    let shop = workshop();
    shop.shell("mkdir src examples tests benches");
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[workspace]\n[profile.release]\nstrip = true\n[[bench]]\nname = 'b'\nharness = false";
    fs::write(shop.path("Cargo.toml"), manifest).unwrap();
    let main = "fn main() { churn(); println!(\"{:?}\", std::env::args().nth(1)); }";
    for (options, file, entry, printed) in [
        ("-- first", "src/main.rs", main, "\"first\""),
        ("--release --example e", "examples/e.rs", main, "None"),
        ("--test t", "tests/t.rs", "#[test] fn it() { churn() }", "1 passed"),
        ("--bench b", "benches/b.rs", main, "\"--bench\""),
    ] {
        shop.shell("[ -e benches/b.rs ] || echo 'fn main() {}' > benches/b.rs; rm -f whyslow.data");
        fs::write(shop.path(file), format!("{WORK}{entry}")).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_cargo-whyslow"))
            .args(["whyslow", "--offline", "--with", "--lookahead off --label 'version=a b'"])
            .args(options.split(' '))
            .env("CARGO_TARGET_DIR", shop.path("target"))
            .env("WHYSLOW_COUNTERS", "off")
            .current_dir(shop.path(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{options}: {}", stderr(&output));
        assert!(String::from_utf8_lossy(&output.stdout).contains(printed), "{options}");
        assert!(shop.text("annotate churn").contains(file), "{options}");
        assert_eq!(shop.recorded().profile.run.labels["version"], "a b");
    }
}
