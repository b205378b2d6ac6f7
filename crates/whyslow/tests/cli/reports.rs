//! What the reports show, from the profile alone.

use serde_json::Value;
use whyslow_testkit::Access;

use crate::workshop;

#[test]
fn the_json_keeps_its_contract() {
    let shop = workshop();
    let run = shop.build("thirds", "").record(Access::Own, "./thirds 0.3");
    let numbers = "/schema /run/exit_code /run/wall_s /run/paused_s /run/user_s /run/system_s /samples/total /samples/lost \
        /samples/truncated_stacks /functions/0/self_share /functions/0/total_share /threads/0/tid /threads/0/cpu_s /waits/0/seconds";
    let strings = "/run/command/0 /functions/0/name /functions/0/module /threads/0/name /waits/0/stack/0";
    numbers
        .split_whitespace()
        .for_each(|path| assert!(run.json.pointer(path).is_some_and(Value::is_number), "{path}"));
    strings
        .split_whitespace()
        .for_each(|path| assert!(run.json.pointer(path).is_some_and(Value::is_string), "{path}"));
    assert!(run.json.get("calls").is_some_and(Value::is_null) && run.warnings("calls").len() == 1);
    assert!(run.json.get("topdown").is_some() && run.json.get("findings").is_some());
    for (list, key) in [("functions", "self_share"), ("threads", "cpu_s"), ("waits", "seconds")] {
        assert!(run.list(list).iter().rev().map(|row| row[key].as_f64()).is_sorted(), "{list}");
    }
    assert!(
        (run.list("functions").iter().filter_map(|row| row["self_share"].as_f64()).sum::<f64>() - 1.0).abs()
            < 1e-9
    );
}

#[test]
fn views_need_neither_the_binary_nor_the_source() {
    let shop = workshop();
    shop.build("split", "").record(Access::Own, "./split 1");
    shop.shell("rm split split.c");
    let has_line = |args: &str, words: &[&str]| {
        let text = shop.text(args);
        assert!(text.lines().any(|line| words.iter().all(|word| line.contains(word))), "{args}:\n{text}");
    };
    has_line("report", &["compute", "split.c:", "main"]);
    has_line("report", &["user", "kernel", "waiting", "cores used"]);
    has_line("report --by process,thread,cpu,module,function", &["split (", "load"]);
    has_line("report --by line,address", &["split.c:2", "split+0x"]);
    has_line("report --tree", &["├─ compute"]);
    has_line("report --callers load", &["main"]);
    has_line("report --callees main", &["load"]);
    has_line("report --name load --thread spl* --module split --time 0,1h", &["100.0%", "load"]);
    has_line("report --thread other", &["No sample matches"]);
    has_line("annotate load", &["28 index = table[index];"]);
    has_line("annotate load", &["┌ loop"]);

    let annotation: Value = serde_json::from_str(&shop.text("annotate compute --json")).unwrap();
    assert!(annotation["loops"][0]["share"].as_f64() > Some(0.9));
}

#[test]
fn the_report_fits_the_screen_and_colour_is_optional() {
    let shop = workshop();
    shop.build("undisturbed", "").record(Access::Own, "./undisturbed 0.2");
    let report = |variables: &[(&str, &str)]| {
        String::from_utf8(shop.whyslow("", "report").envs(variables.iter().copied()).output().unwrap().stdout)
            .unwrap()
    };
    let plain = report(&[("COLUMNS", "80")]);
    // What there is to say depends on the load. Only the functions are cut to fit, down to four and their heading.
    let functions = plain.split("\n\n").find(|section| section.contains("main caller")).unwrap();
    assert!(
        (plain.lines().count() <= 24 || functions.lines().count() <= 5)
            && plain.lines().all(|line| line.chars().count() <= 80 || line.starts_with("note:")),
        "{plain}"
    );
    assert!(!plain.contains('\x1b') && report(&[("CLICOLOR_FORCE", "1")]).contains('\x1b'));
    assert!(!report(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]).contains('\x1b'));
}

#[test]
fn a_program_cannot_write_to_the_terminal_through_its_names() {
    let shop = workshop();
    shop.shell("cc -O2 -g nested.c -o nested; objcopy --redefine-sym \"leaf=$(printf 'le\\033[2Jaf')\" nested \"$(printf 'a\\033[2Jb')\"");
    shop.record(Access::Own, "./a\x1b[2Jb");
    for args in ["report", "report --by thread,module,function,address", "report --tree", "annotate 2Jaf"] {
        let text = shop.text(args);
        assert!(text.contains("le\u{fffd}[2Jaf") && !text.contains('\x1b'), "{args}:\n{text}");
    }
}
