//! The shares of functions in Python, JavaScript and Java, beside each language's own profiler.

use std::collections::BTreeMap;

use serde_json::Value;
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_least, at_most};

const PYTHON_PROGRAMS: [&str; 3] = [
    "pygments -l python -f html -o out.html all.py",
    "pycodestyle -qq some.py",
    "pyflakes all.py all.py all.py all.py",
];
const NODE_PROGRAMS: [&str; 3] = [
    "node_modules/acorn/bin/acorn --ecma2022 --silent big.js big.js big.js big.js big.js",
    "node_modules/typescript/lib/tsc.js --allowJs --outDir out node_modules/acorn/dist/acorn.js",
    "node_modules/js-beautify/js/bin/js-beautify.js -o out.js big.js",
];
const JAVA_PROGRAMS: [&str; 2] = [
    "-m jdk.jdeps/com.sun.tools.jdeps.Main -s --add-modules ALL-SYSTEM",
    "-m jdk.jlink/jdk.tools.jlink.internal.Main --add-modules java.se --strip-java-debug-attributes --output image",
];

type Shares = BTreeMap<String, f64>;

fn shares<'n>(weights: impl Iterator<Item = (&'n str, f64)>) -> Shares {
    let mut sums = Shares::new();
    weights.for_each(|(name, weight)| *sums.entry(name.into()).or_default() += weight);
    let all: f64 = sums.values().sum();
    sums.into_iter().map(|(name, sum)| (name, 100.0 * sum / all)).collect()
}

/// Without its class, file or arguments.
fn name(frame: &str) -> &str {
    frame.split('(').next().unwrap_or_default().trim().rsplit(['.', ' ']).next().unwrap_or_default()
}

/// By the innermost frame of each folded stack that `counts`.
fn innermost(folded: &str, counts: impl Fn(&str) -> bool) -> Shares {
    shares(folded.lines().filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        Some((name(stack.rsplit(';').find(|frame| counts(frame))?), weight.parse().ok()?))
    }))
}

/// By the innermost frame that is in the program's own language.
fn ours(workshop: &Workshop) -> Shares {
    let report: Value = serde_json::from_str(&workshop.text("report --json --limit 100000")).expect("JSON");
    let functions = report["functions"].as_array().expect("functions").iter();
    let scripts = functions.filter(|function| {
        function["module"]
            .as_str()
            .is_some_and(|module| ["[python]", "[javascript]", "[java]"].contains(&module))
    });
    let names =
        std::collections::BTreeSet::from_iter(scripts.filter_map(|function| function["name"].as_str()));
    innermost(&workshop.text("export --format folded"), |frame| names.contains(frame))
}

fn first_five(shares: &Shares) -> Vec<(&str, f64)> {
    let mut all = Vec::from_iter(shares.iter().map(|(name, share)| (name.as_str(), *share)));
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.into_iter().filter(|(name, _)| !name.is_empty()).take(5).collect()
}

/// The largest difference in points, and how many of the first five are the same.
fn compare(label: &str, ours: &Shares, theirs: &Shares) -> (f64, f64) {
    let of = |shares: &Shares, name: &str| shares.get(name).copied().unwrap_or(0.0);
    let worst = ours
        .keys()
        .chain(theirs.keys())
        .map(|name| (of(ours, name) - of(theirs, name)).abs())
        .fold(0.0, f64::max);
    let [our_five, their_five] = [ours, theirs].map(first_five);
    let same = their_five.iter().filter(|(name, _)| our_five.iter().any(|(other, _)| other == name)).count();
    println!(
        "{label:.70}\n  {worst:.1} points, {same} of five\n  ours   {our_five:.1?}\n  theirs {their_five:.1?}"
    );
    (worst, same as f64)
}

fn python(workshop: &Workshop, board: &mut Scoreboard) {
    workshop.shell("python3 -m pip install -q --target packages py-spy==0.4.1 pygments==2.18.0 pycodestyle==2.12.1 pyflakes==3.2.0");
    workshop.shell("cat packages/pygments/*.py packages/pygments/lexers/[a-z]*.py > all.py; head -n 40000 all.py > some.py");
    let mut differences = Vec::new();
    for python in std::env::var("WHYSLOW_PYTHONS").unwrap_or(crate::python(workshop)).split_whitespace() {
        for program in PYTHON_PROGRAMS {
            let run = |tool: String| {
                workshop.shell(&format!(
                    "PYTHONPATH=packages {tool} -- {python} -m {program} > /dev/null 2>&1 || true"
                ))
            };
            run(format!("{} record", workshop.binary().display()));
            run("packages/bin/py-spy record --rate 500 --format raw -o peer.txt".into());
            let theirs = innermost(&workshop.shell("cat peer.txt; rm peer.txt"), |frame| !frame.is_empty());
            differences.push(compare(&format!("{python} -m {program}"), &ours(workshop), &theirs).0);
        }
    }
    board.check("Python: a run's largest difference from py-spy, points", &differences, at_most(3.0));
}

fn node(workshop: &Workshop, board: &mut Scoreboard) {
    workshop.shell("npm install --silent acorn@8.12.1 js-beautify@1.15.1 typescript@5.5.4");
    workshop.shell("cp node_modules/typescript/lib/typescript.js big.js");
    let same = NODE_PROGRAMS.map(|program| {
        workshop.text(&format!("record node --cpu-prof --cpu-prof-name=peer.json {program}"));
        let peer: Value = serde_json::from_str(&workshop.shell("cat peer.json")).expect("JSON");
        let nodes =
            peer["nodes"].as_array().expect("nodes").iter().filter(|node| node["callFrame"]["url"] != "");
        let hits = nodes.filter_map(|node| {
            Some((name(node["callFrame"]["functionName"].as_str()?), node["hitCount"].as_f64()?))
        });
        compare(program, &ours(workshop), &shares(hits)).1
    });
    board.check("Node: of --cpu-prof's first five, those among ours", &same, at_least(5.0));
}

fn java(workshop: &Workshop, board: &mut Scoreboard) {
    let flags = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints -XX:StartFlightRecording=filename=peer.jfr,jdk.ExecutionSample#period=2ms";
    let same = JAVA_PROGRAMS.map(|program| {
        workshop.text(&format!("record java {flags} {program}"));
        let peer = workshop.shell("jfr print --events jdk.ExecutionSample --stack-depth 1 peer.jfr");
        let tops = peer.split("stackTrace = [").skip(1).map(|rest| (name(rest), 1.0));
        compare(program, &ours(workshop), &shares(tops)).1
    });
    board.check("Java: of the flight recorder's first five, those among ours", &same, at_least(5.0));
}

pub fn run(workshop: &Workshop, wanted: &[String], board: &mut Scoreboard) {
    for (name, part) in ["python", "node", "java"].into_iter().zip([python, node, java]) {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part(workshop, board);
        }
    }
}
