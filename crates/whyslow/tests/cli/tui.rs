//! `report --tui`, through a pseudo-terminal of 80 by 24. Its speed is in `cargo xtask tui-speed`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use serde_json::Value;
use whyslow_sys::signals;
use whyslow_testkit::{Terminal, Workshop, reworded, wait_until, written};

use crate::{stderr, stored, workshop};

const CAUSES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/causes");
const DOWN: &str = "\x1b[B";
const RIGHT: &str = "\x1b[C";

fn copy(shop: &Workshop, path: &str) {
    fs::copy(path, shop.path("whyslow.data")).unwrap();
}

fn open(shop: &Workshop, cause: &str) -> Terminal {
    copy(shop, &format!("{CAUSES}/{cause}.data"));
    let mut terminal = Terminal::start(&shop.whyslow("", "report --tui"), 80, 24);
    terminal.shows("q quit");
    terminal
}

fn is_on(terminal: &mut Terminal, text: &str) {
    terminal.wait_until(&format!("the cursor on {text}"), |screen| {
        screen.lines().any(|line| line.starts_with('>') && line.contains(text))
    });
}

/// The hottest function of `whyslow report OPTIONS`, as its row starts.
fn first_row(shop: &Workshop, options: &str) -> String {
    let json: Value = serde_json::from_str(&shop.text(&format!("report --json {options}"))).unwrap();
    let row = &json["functions"][0];
    let [own, total] = ["self_share", "total_share"].map(|key| row[key].as_f64().unwrap() * 100.0);
    format!("{own:5.1}%  {total:5.1}%  {}", row["name"].as_str().unwrap())
}

#[test]
fn a_finding_leads_to_its_line_its_callers_and_its_lesson() {
    let shop = workshop();
    let mut terminal = open(&shop, "memory-latency");
    is_on(&mut terminal, "total_with_fee (slow.c:17)");
    terminal.press("\r").shows("slow.c:17  total += order->amount").shows("DRAM");
    is_on(terminal.press("s"), "slow.c:17  total += order->amount");
    terminal.press("c").shows("called by the next below it");
    is_on(terminal.press(DOWN), "main");
    terminal.press("e").shows("calls those below it").shows("total_with_fee");
    is_on(terminal.press("qqq\t"), "main (slow.c:30)");
    terminal.press("x").shows("page-faults:").press("?").shows("undo all of these filters");
    assert!(terminal.press("qqq").finish().success() && terminal.is_restored());
}

#[test]
fn functions_have_the_reports_shares_under_each_filter() {
    let shop = workshop();
    let mut terminal = open(&shop, "memory-latency");
    is_on(terminal.press("2"), &first_row(&shop, ""));
    is_on(terminal.press("/INIT_pages\r"), "[kernel]");
    terminal.press("d").shows("Only --module [kernel]");
    terminal.wait_until("only the kernel", |screen| {
        screen.contains("init_pages") && !screen.contains("total_with_fee")
    });
    terminal.press("uT0,0.2\r").shows("Only --time 0,0.2");
    assert_ne!(first_row(&shop, "--time 0,0.2"), first_row(&shop, ""));
    is_on(&mut terminal, &first_row(&shop, "--time 0,0.2"));
    terminal.press("T2,1\r").shows("the end must come after the start");
    terminal.press("T900,\r").shows("0 samples");
    is_on(terminal.press("u"), "total_with_fee");
    terminal.press("/no such function").shows("No match.");
    is_on(terminal.press("\rs"), "100.0%");
}

#[test]
fn a_thread_can_be_chosen() {
    let shop = workshop();
    let mut terminal = open(&shop, "serial-section");
    let json: Value = serde_json::from_str(&shop.text("report --json")).unwrap();
    let tid = json["threads"][0]["tid"].to_string();
    is_on(terminal.press("t").shows("runnable").press(&format!("/{tid} \r")), &tid);
    terminal.press("\r").shows(&format!("Only --thread {tid}"));
    assert_ne!(first_row(&shop, &format!("--thread {tid}")), first_row(&shop, ""));
    is_on(terminal.press("2"), &first_row(&shop, &format!("--thread {tid}")));
    is_on(terminal.press("t"), &first_row(&shop, ""));
}

#[test]
fn the_flame_graph_moves_zooms_searches_and_opens_code() {
    let shop = workshop();
    let mut terminal = open(&shop, "memory-latency");
    terminal.press("3").shows(">all").shows("100.0% of cpu");
    terminal
        .press("/total_with\r")
        .shows(">total_with_fee")
        .shows("82.1% of cpu")
        .shows("matches have 82.1%");
    terminal.press(RIGHT).shows("*total_with_fee").shows("[kernel]");
    terminal.press("\r").wait_until("a zoom", |screen| !screen.contains("total_with_fee"));
    terminal.press("n").shows(">total_with_fee").press("a").shows("slow.c:17");
    terminal.press("qm").shows("of waiting");
}

#[test]
fn data_leads_to_the_code_that_misses() {
    let shop = workshop();
    let mut terminal = open(&shop, "memory-latency");
    // Enter is typed before the page is ready.
    terminal.press("5\r").shows("total_with_fee in slow");
    terminal.press("q").shows("served by");
    is_on(&mut terminal, "DRAM");
}

#[test]
fn it_needs_no_colour_and_follows_the_terminals_size() {
    let shop = workshop();
    assert!(open(&shop, "memory-latency").press("3").shows("total_with_fee").has_colour());
    let mut terminal = Terminal::start(shop.whyslow("", "report --tui").env("NO_COLOR", "1"), 80, 24);
    for (key, text) in
        [("1", "Fix:"), ("3", "│total_with_fee___"), ("4", "calls those"), ("2", "hottest line")]
    {
        assert!(!terminal.press(key).shows(text).has_colour(), "{key}");
    }
    terminal.resize(140, 40).shows("IPC");
    terminal.resize(12, 4).press("3").wait_until("the flame graph", |screen| screen.contains("\nall"));
    terminal.resize(80, 24).shows("│total_with_fee___");
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let shop = workshop();
    let mut terminal = open(&shop, "divider");
    assert!(!terminal.is_restored());
    assert!(terminal.press("/typing\x03").finish().success() && terminal.is_restored());
    let (hang_up, interrupt, terminate) = (1, 2, 15);
    for signal in [hang_up, interrupt, terminate] {
        let mut terminal = open(&shop, "divider");
        signals::send(terminal.pid(), signal).unwrap();
        assert!(terminal.finish().signal() == Some(signal) && terminal.is_restored(), "{signal}");
    }
    let refused = shop.run("", "report --tui");
    assert!(refused.status.code() == Some(2) && stderr(&refused).contains("needs a terminal"));
}

#[test]
fn it_gives_the_terminal_back_while_it_is_suspended() {
    let shop = workshop();
    let mut terminal = open(&shop, "divider");
    terminal.press("\x1a").wait_until("the shell's screen", |screen| !screen.contains("Findings"));
    let status = format!("/proc/{}/status", terminal.pid());
    wait_until("it has stopped", || fs::read_to_string(&status).unwrap().contains("(stopped)"));
    let resume = 18;
    let settings_are_back = terminal.has_first_settings();
    signals::send(terminal.pid(), resume).unwrap();
    terminal.shows("count_keys").press("2").shows("hottest line");
    assert!(settings_are_back && terminal.press("q").finish().success() && terminal.is_restored());
}

#[test]
fn every_kind_of_profile_opens_and_its_text_stays_text() {
    let shop = workshop();
    for kind in ["", "-model", "-regions", "-calls", "-events"] {
        let profile = reworded(&format!("{}/format-1{kind}.data", stored::FOLDER), |text| {
            format!("\x1b]0;x\x07\u{202e}{text}")
        });
        fs::write(shop.path("whyslow.data"), written(profile)).unwrap();
        let mut terminal = Terminal::start(&shop.whyslow("", "report --tui"), 80, 24);
        let pages = [
            ("1", "x explain"),
            ("2", "s sort"),
            ("\r", "s source only"),
            ("c", "e callees"),
            ("3", "m measure"),
            ("j4", "e callees"),
            ("6", "T time"),
            ("5", "e callees"),
        ];
        for (keys, hint) in pages {
            terminal.press(keys).shows(hint);
        }
        assert!(terminal.press("q").finish().success(), "{kind}");
        let all = String::from_utf8_lossy(&terminal.written);
        assert!(
            all.contains("\u{fffd}]0;x") && !all.contains(['\x07', '\u{202e}']) && !all.contains("\x1b]"),
            "{kind}"
        );
    }
}
