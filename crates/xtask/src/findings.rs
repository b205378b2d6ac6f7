//! Findings on programs whose cause is known: the examples, the realistic suite, and a server.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;
use whyslow_testkit::{Access, Guard, Recorded, Workshop};

use crate::gains::Promise;
use crate::scoreboard::{self, Scoreboard, at_least, at_most, median};
use crate::steadiness::Steadiness;

const MARK: &str = "<- slow here";
/// An example that gains less than this shows that its cause costs nothing here.
const LEAST_SPEEDUP: f64 = 1.25;
/// These are about the work done, rather than about waiting.
const NOT_STALLS: [&str; 4] = ["scalar-loop", "unoptimized-build", "copying", "allocator"];

/// What a finding should say.
struct Label {
    cause: String,
    function: String,
    lines: Vec<u64>,
}

impl Label {
    fn has_place(&self, finding: &Value) -> bool {
        let function = finding["function"].as_str().unwrap_or_default();
        function.split('<').next().and_then(|path| path.rsplit("::").next()) == Some(&self.function)
            || function.ends_with(&format!("::{}", self.function))
    }

    fn matches(&self, finding: &Value) -> bool {
        finding["cause"] == *self.cause
            && self.has_place(finding)
            && finding["line"].as_u64().is_some_and(|line| self.lines.contains(&line))
    }
}

pub fn rows(path: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).expect("a table of labels");
    text.lines().skip(1).map(|line| line.split('\t').map(String::from).collect()).collect()
}

/// Builds a program as its own `// Build:` line says, and returns its marked lines.
pub fn build(workshop: &Workshop, source: &Path) -> Vec<u64> {
    let text = fs::read_to_string(source).expect("a readable program");
    fs::write(workshop.path(source.file_name().unwrap_or_default()), &text).expect("a writable folder");
    workshop.shell(text.lines().find_map(|line| line.strip_prefix("// Build:")).expect("a build line"));
    (1..).zip(text.lines()).filter(|(_, line)| line.contains(MARK)).map(|(number, _)| number).collect()
}

fn seconds(workshop: &Workshop, command: &str) -> f64 {
    let start = Instant::now();
    workshop.shell(command);
    start.elapsed().as_secs_f64()
}

fn first(run: &Recorded) -> &Value {
    run.list("findings").first().unwrap_or(&Value::Null)
}

pub fn describe(run: &Recorded) -> String {
    let one = |finding: &Value| {
        format!(
            "{} in {}:{} ({:.2})",
            finding["cause"],
            finding["function"],
            finding["line"],
            finding["time_share"].as_f64().unwrap_or(0.0)
        )
    };
    run.list("findings").iter().map(one).collect::<Vec<_>>().join(", ").replace('"', "")
}

fn percent(outcomes: &[bool]) -> [f64; 1] {
    [scoreboard::percent(outcomes, |is_right| *is_right)]
}

pub fn examples(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let folder = crate::root().join("examples");
    let (mut right, mut gone, mut promises, mut worst) = (Vec::new(), Vec::new(), Vec::new(), 100.0f64);
    let mut steady = Vec::new();
    println!(
        "{:22}{:>7}{:>6}{:>10}{:>13}{:>6}{:>7}",
        "cause", "right", "gone", "measured", "promised", "kept", "moves"
    );
    for row in rows(&folder.join("causes.tsv")) {
        let [lines, _] = ["slow.c", "fixed.c"].map(|name| build(workshop, &folder.join(&row[0]).join(name)));
        let label = Label { cause: row[0].clone(), function: row[1].clone(), lines };
        let speedup = median(&[(); 3].map(|()| seconds(workshop, "./slow") / seconds(workshop, "./fixed")));
        let [slow, fixed] = [("./slow", runs), ("./fixed", runs.min(2))]
            .map(|(command, runs)| Vec::from_iter((0..runs).map(|_| workshop.record(Access::Own, command))));
        let is_absent =
            |run: &Recorded| run.list("findings").iter().all(|finding| finding["cause"] != *label.cause);
        let (own_right, own_gone) = (
            Vec::from_iter(slow.iter().map(|run| label.matches(first(run)))),
            Vec::from_iter(fixed.iter().map(is_absent)),
        );
        let promise =
            Promise::new(slow.iter().map(first).filter(|finding| finding["cause"] == *label.cause), speedup);
        let steadiness @ Steadiness { kept, moves, .. } =
            Steadiness::new(&Vec::from_iter(slow.iter().map(first)));
        println!(
            "{:22}{:6.0}%{:5.0}%{speedup:10.2}{promised:>13}{kept:5.0}%{moves:7.0}",
            label.cause,
            percent(&own_right)[0],
            percent(&own_gone)[0],
            promised = promise.words()
        );
        if speedup < LEAST_SPEEDUP && slow.iter().all(is_absent) {
            println!("     not counted: it costs next to nothing here, and is not reported");
            continue;
        }
        slow.iter()
            .filter(|run| !label.matches(first(run)))
            .take(2)
            .for_each(|run| println!("     got: {}", describe(run)));
        worst = worst.min(percent(&own_right)[0]);
        promises.push(promise);
        steady.push(steadiness);
        right.extend(own_right);
        gone.extend(own_gone);
    }
    board.check("first finding has the cause, function and line, %", &percent(&right), at_least(90.0));
    board.check("the same for the worst cause, %", &[worst], at_least(70.0));
    board.check("gone from the fixed program, %", &percent(&gone), at_least(100.0));
    Promise::check(&promises, board);
    Steadiness::check(&steady, board);
}

/// Records the examples that have no profile in the tests' folder of causes, and keeps those that show their cause.
pub fn store_examples(workshop: &Workshop) {
    let (examples, stored) =
        (crate::root().join("examples"), crate::root().join("crates/whyslow/tests/causes"));
    for row in rows(&examples.join("causes.tsv")) {
        let (cause, path) = (&row[0], stored.join(format!("{}.data", row[0])));
        if path.exists() {
            continue;
        }
        build(workshop, &examples.join(cause).join("slow.c"));
        let record = || workshop.record(Access::Own, "--label host=example --duration 1.5s ./slow");
        if (0..8).any(|_| first(&record())["cause"] == **cause) {
            fs::write(path, fs::read(workshop.path("whyslow.data")).expect("a profile"))
                .expect("a writable folder");
        } else {
            println!("{cause} does not come first on this machine");
        }
    }
}

pub fn realistic(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let folder = crate::root().join("suites/realistic");
    let mut programs = BTreeMap::<_, Vec<_>>::new();
    for row in rows(&folder.join("labels.tsv")) {
        let label = Label {
            cause: row[1].clone(),
            function: row[2].clone(),
            lines: row[3].split(',').flat_map(str::parse).collect(),
        };
        programs
            .entry(row[0].clone())
            .or_default()
            .extend(Some(label).filter(|label| label.cause != "healthy"));
    }
    let (mut right, mut right_line, mut every, mut blamed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (file, labels) in &programs {
        build(workshop, &folder.join(file));
        for _ in 0..runs {
            let run =
                workshop.record(Access::Own, &format!("./{}", file.split('.').next().unwrap_or_default()));
            let (findings, first) = (run.list("findings"), first(&run));
            let names =
                |label: &Label, finding: &Value| finding["cause"] == *label.cause && label.has_place(finding);
            let is_quiet = labels.is_empty() && findings.is_empty();
            right.push(is_quiet || labels.iter().any(|label| names(label, first)));
            right_line.push(is_quiet || labels.iter().any(|label| label.matches(first)));
            every.extend(
                labels.iter().map(|label| findings.iter().take(3).any(|finding| names(label, finding))),
            );
            blamed.extend(labels.is_empty().then(|| {
                findings.iter().any(|finding| !NOT_STALLS.iter().any(|cause| finding["cause"] == *cause))
            }));
            if right_line.last() == Some(&false) {
                let wanted: Vec<_> = labels
                    .iter()
                    .map(|label| format!("{} in {}:{:?}", label.cause, label.function, label.lines))
                    .collect();
                println!("     {file}: wanted [{}], got [{}]", wanted.join(", "), describe(&run));
            }
        }
    }
    board.check("first finding has a right cause and function, %", &percent(&right), at_least(85.0));
    board.check("and a right line, %", &percent(&right_line), at_least(85.0));
    board.check("labelled causes that are among the first three, %", &percent(&every), at_least(85.0));
    board.check("healthy programs blamed for a stall, %", &percent(&blamed), at_most(0.0));
}

/// A label may name two causes that are equally true, as `a|b`.
pub fn needless(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let folder = crate::root().join("suites/needless");
    let (mut right, mut alarms) = (Vec::new(), Vec::new());
    for row in rows(&folder.join("labels.tsv")) {
        let (file, causes, is_healthy) = (&row[0], Vec::from_iter(row[1].split('|')), row[1] == "healthy");
        let lines: Vec<u64> = row[3].split(',').flat_map(str::parse).collect();
        build(workshop, &folder.join(file));
        for _ in 0..runs {
            let run =
                workshop.record(Access::Own, &format!("./{}", file.split('.').next().unwrap_or_default()));
            let first = first(&run);
            let is_named = causes.iter().any(|cause| first["cause"] == *cause)
                && first["line"].as_u64().is_some_and(|line| lines.contains(&line));
            right.push(is_named || is_healthy && first.is_null());
            alarms.extend(is_healthy.then(|| !first.is_null()));
            if right.last() == Some(&false) {
                println!("     {file}: wanted {} at {}, got [{}]", row[1], row[3], describe(&run));
            }
        }
    }
    board.check("first finding has a right cause and line, %", &percent(&right), at_least(85.0));
    board.check("healthy programs with a finding, %", &percent(&alarms), at_most(0.0));
}

pub fn server(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let folder = crate::root().join("examples/server");
    let [lines, _] = ["epoll.c", "load.c"].map(|name| build(workshop, &folder.join(name)));
    let attempt = |_| {
        let mut server = Guard(
            Command::new(workshop.path("epoll")).stdout(Stdio::piped()).spawn().expect("the server starts"),
        );
        let output = BufReader::new(server.0.stdout.take().expect("a pipe"));
        let port = output.lines().map_while(Result::ok).next().expect("the server's port");
        let _load = Guard(
            Command::new(workshop.path("load"))
                .args([port.trim(), "12"])
                .stdout(Stdio::null())
                .spawn()
                .expect("the client starts"),
        );
        let run = workshop.record(Access::Own, &format!("--duration 10s -p {}", server.0.id()));
        println!("     {}", describe(&run));
        first(&run)["cause"] == "branch-mispredict"
            && first(&run)["line"].as_u64().is_some_and(|line| lines.contains(&line))
    };
    board.check(
        "the server's planted cause comes first, %",
        &percent(&Vec::from_iter((0..runs).map(attempt))),
        at_least(100.0),
    );
}
