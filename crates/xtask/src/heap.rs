//! `--heap` beside heaptrack: counts and bytes by site, and the time that each adds.

use std::collections::BTreeMap;

use whyslow_testkit::Workshop;

use crate::layouts::{bare, build};
use crate::scoreboard::{Scoreboard, at_most, median};
use crate::stopwatch::time;

const PROGRAMS: [&str; 2] = ["suites/layouts/order_book.cpp", "crates/testkit/programs/catalogue.cpp"];
const SQL: &str = "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where i < 400000) \
    insert into t select i, printf('%x', i * 7919 % 100003) from n; select count(distinct upper(b) || a) from t;";
const SCRIPT: &str =
    "my %h; for my $i (1..600000) { push @{$h{$i % 50021}}, \"item $i\" x 3 } print scalar(keys %h);";
/// A smaller site is not compared.
const LEAST_SHARE: f64 = 0.02;

/// By the innermost frames that both tools name, the sums of folded stacks.
fn by_site(folded: &str, known: impl Fn(&str) -> bool) -> BTreeMap<String, f64> {
    let mut sites = BTreeMap::new();
    for (stack, amount) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let site = stack.rsplit(';').map(name).find(|name| known(name)).unwrap_or_default();
        *sites.entry(site.to_owned()).or_default() += amount.parse::<f64>().expect("a number");
    }
    sites
}

/// heaptrack adds a file's name.
fn name(frame: &str) -> &str {
    bare(frame.split(" (").next().unwrap_or_default().trim_end_matches(" const"))
}

/// The largest difference for a site, in percent.
fn worst_difference(ours: &str, theirs: &str) -> f64 {
    // heaptrack lists inlined functions in the wrong order, so only its last frame is surely the innermost.
    let last = |line| str::rsplit(line, ';').nth(1).map(name);
    let sites = std::collections::BTreeSet::from_iter(theirs.lines().filter_map(last));
    let known = |name: &str| sites.contains(name) && !name.is_empty() && ours.contains(name);
    let (ours, theirs) = (by_site(ours, known), by_site(theirs, known));
    let all: f64 = theirs.values().sum();
    let large = theirs.iter().filter(|(_, amount)| **amount > LEAST_SHARE * all);
    large
        .map(|(site, amount)| 100.0 * (ours.get(site).unwrap_or(&0.0) / amount - 1.0).abs())
        .fold(0.0, f64::max)
}

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    std::fs::write(workshop.path("work.sql"), SQL)
        .and(std::fs::write(workshop.path("work.pl"), SCRIPT))
        .expect("a writable folder");
    let built = PROGRAMS.map(|path| build(workshop, &crate::root().join(path)));
    let (mut differences, mut ratios) = (Vec::new(), Vec::new());
    println!("{:28}{:>8}{:>9}{:>9}{:>11}{:>7}", "program", "alone", "record", "--heap", "heaptrack", "ratio");
    for command in
        built.into_iter().chain(["sqlite3 -init work.sql :memory: .quit", "perl work.pl"].map(String::from))
    {
        let whyslow = workshop.binary().display();
        let lines = [
            command.clone(),
            format!("{whyslow} record {command}"),
            format!("{whyslow} record --heap {command}"),
            format!("env heaptrack -o peer {command}"),
        ];
        let rounds = Vec::from_iter(
            (0..runs)
                .map(|_| lines.each_ref().map(|line| time(&mut crate::installed(workshop, line)).wall_s)),
        );
        let [alone, plain, ours, theirs] =
            [0, 1, 2, 3].map(|tool| median(&Vec::from_iter(rounds.iter().map(|round| round[tool]))));
        ratios.push((ours - plain) / (theirs - alone));
        println!(
            "{:28.27}{alone:8.2}{plain:9.2}{ours:9.2}{theirs:11.2}{:7.2}",
            command,
            ratios[ratios.len() - 1]
        );
        for (figure, cost) in [("count", "allocations"), ("peak", "peak"), ("leaked", "leaked")] {
            let theirs = workshop.shell(&format!("heaptrack_print -f peer.* --disable-builtin-suppressions --flamegraph-cost-type {cost} -F stacks > /dev/null; cat stacks"));
            let ours = workshop.text(&format!("export --format folded --allocations={figure}"));
            let difference = worst_difference(&ours, &theirs);
            println!("     {figure}: {difference:.1}%");
            differences.extend((figure != "leaked").then_some(difference));
        }
    }
    board.check(
        "largest difference from heaptrack for a site, %",
        &[differences.into_iter().fold(0.0, f64::max)],
        at_most(10.0),
    );
    board.check("the time that --heap adds, over what heaptrack adds", &ratios, at_most(0.2));
}
