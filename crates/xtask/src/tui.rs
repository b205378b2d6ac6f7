//! How soon the terminal view opens, and answers keys.

use std::time::{Duration, Instant};

use whyslow_testkit::{Terminal, Workshop};

use crate::scoreboard::{Scoreboard, at_most, spread};

const SAMPLES: u64 = 300_000;
/// A user reads for at least this long before the first key.
const READING: Duration = Duration::from_secs(1);
/// Each with a text that the last line has once its page is complete.
const KEYS: [(&str, &str); 14] = [
    ("2", "s sort"),
    ("j", "s sort"),
    (" ", "s sort"),
    ("G", "s sort"),
    ("g", "s sort"),
    ("/`", "No match"),
    ("\x7f\r", "s sort"),
    ("3", "m measure"),
    ("j", "m measure"),
    ("/e", "/e"),
    ("\r", "m measure"),
    ("6", "T time"),
    ("1", "x explain"),
    ("2", "s sort"),
];
/// These go through the profile again, and say "Working…" meanwhile.
const SLOW_KEYS: [(&str, &str, &str); 5] = [
    ("sorting", "s", "s sort"),
    ("callers", "c", "q back"),
    ("code", "a", "s source only"),
    ("the call tree", "4", "q quit"),
    ("a time range", "1T0,5\r", "x explain"),
];

/// Milliseconds until the screen has changed, and until it has `hint` too.
fn press(terminal: &mut Terminal, keys: &str, hint: &str) -> [f64; 2] {
    let (before, start) = (terminal.screen(), Instant::now());
    terminal.press(keys).wait_until("an answer", |screen| screen != before);
    let answered = start.elapsed();
    // A frame can come in pieces, with its last line at the end.
    let has_hint = |screen: &str| screen.lines().last().is_some_and(|line| line.contains(hint));
    terminal.wait_until(hint, |screen| has_hint(screen) && !screen.contains("Working…"));
    let times = [answered, start.elapsed()].map(|time| time.as_secs_f64() * 1e3);
    terminal.settle();
    times
}

/// On `profile`, or else on a made-up one.
pub fn speed(workshop: &Workshop, runs: usize, profile: Option<&String>, board: &mut Scoreboard) {
    match profile {
        Some(path) => _ = std::fs::copy(path, workshop.path("whyslow.data")).expect("a readable profile"),
        None => crate::page::large::write(&workshop.path("whyslow.data"), SAMPLES),
    }
    let (mut opened, mut slowest, mut complete) = (Vec::new(), Vec::new(), SLOW_KEYS.map(|_| Vec::new()));
    for _ in 0..runs {
        let start = Instant::now();
        let mut terminal = Terminal::start(&workshop.whyslow("", "report --tui"), 120, 40);
        terminal.shows("x explain");
        opened.push(start.elapsed().as_secs_f64() * 1e3);
        std::thread::sleep(READING);
        terminal.settle();
        let mut answers = Vec::from(KEYS.map(|(keys, hint)| press(&mut terminal, keys, hint)[1]));
        for ((_, keys, hint), times) in SLOW_KEYS.iter().zip(&mut complete) {
            let [answered, done] = press(&mut terminal, keys, hint);
            answers.push(answered);
            times.push(done);
        }
        slowest.push(answers.into_iter().fold(0.0, f64::max));
    }
    board.check("opened at the findings, ms", &opened, at_most(500.0));
    board.check("a run's slowest answer to a key, ms", &slowest, at_most(50.0));
    for ((what, ..), times) in SLOW_KEYS.iter().zip(complete) {
        println!("     {:58} {} ms", format!("{what}, until it is complete"), spread(&times));
    }
}
