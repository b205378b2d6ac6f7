//! Reading perf.data beside perf: shares and mispredicts of real files, DWARF stacks, speed and memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;
use whyslow_collect::{ImportOptions, Observer};
use whyslow_formats::perf;
use whyslow_profile::Profile;
use whyslow_testkit::{Workshop, quoted};

use crate::scale::cost;
use crate::scoreboard::{Scoreboard, at_least, at_most, median, spread};

const SAMPLES_FOR_SPEED: f64 = 1e6;
const PERF_REPORT: &str = "perf report -f --stdio --no-children -g none";

fn report(workshop: &Workshop, args: &str) -> Value {
    serde_json::from_str(&workshop.text(&format!("report {args} --json"))).expect("JSON")
}

/// For each event that has samples, each module's share in percent, under whyslow's name for it.
fn perfs_shares(workshop: &Workshop, file: &str) -> Vec<BTreeMap<String, f64>> {
    let text = workshop.shell(&format!(
        "{PERF_REPORT} --no-branch-stack --no-group -s dso -F overhead,dso -i {file} 2>/dev/null"
    ));
    let event = |section: &str| {
        let mut shares = BTreeMap::new();
        for (share, module) in section.lines().filter_map(|line| line.trim().split_once('%')) {
            let module = match module.trim().trim_end_matches(" (deleted)") {
                kernel if kernel.starts_with("[kernel.") => "[kernel]",
                generated if generated.starts_with("[JIT]") => "[generated]",
                module => module,
            };
            share
                .parse()
                .into_iter()
                .for_each(|share: f64| *shares.entry(module.into()).or_default() += share);
        }
        shares
    };
    text.split("# Samples:").map(event).filter(|shares| !shares.is_empty()).collect()
}

pub fn real_files(workshop: &Workshop, board: &mut Scoreboard) {
    let Some(data) = whyslow_testkit::shared_data("perf-data").and_then(|data| data.canonicalize().ok())
    else {
        return;
    };
    std::os::unix::fs::symlink(data, workshop.path("real")).expect("a writable folder");
    let listing = workshop.shell("cat real/FILES.tsv");
    let readable =
        listing.lines().map(|line| line.split('\t').collect::<Vec<_>>()).filter(|row| row[11] == "yes");
    let (mut files, mut largest_gap, mut wrong_counts) = (0, 0f64, 0);
    for file in readable.map(|row| format!("real/{}", row[0])) {
        let ours = report(workshop, &format!("{file} --by module"));
        let events = ours["events"].as_array().map_or(0, Vec::len);
        for (event, mut theirs) in perfs_shares(workshop, &file).into_iter().take(events).enumerate() {
            for row in ours["rows"].as_array().into_iter().flatten() {
                let module = row["module"].as_str().unwrap_or_default().into();
                *theirs.entry(module).or_default() -=
                    row["events"][event]["share"].as_f64().unwrap_or(0.0) * 100.0;
            }
            largest_gap = theirs.values().fold(largest_gap, |gap, difference| gap.max(difference.abs()));
        }
        if let Some(ours) = ours["branch_records"]["mispredicted"].as_u64() {
            let theirs = workshop
                .shell(&format!("perf script -f -F brstack -i {file} 2>/dev/null || true"))
                .matches("/M/")
                .count();
            wrong_counts += u32::from(theirs as u64 != ours);
        }
        files += 1;
    }
    // perf prints two decimals, and some of its rows are summed here.
    board.check(
        &format!("largest gap in a module's share in {files} files, points"),
        &[largest_gap],
        at_most(0.02),
    );
    board.check("files whose mispredicts differ from perf's", &[wrong_counts.into()], at_most(0.0));
}

fn import(path: &Path) -> Profile {
    struct Silent;
    impl Observer for Silent {
        fn will_pause(&mut self, _: f64) {}
        fn recording(&mut self, _: u64, _: u64) {}
        fn finishing(&mut self, _: &str) {}
    }
    let (mut file, mut magic) = (File::open(path).expect("perf's file"), [0; 8]);
    file.read_exact(&mut magic).expect("a header");
    let options = ImportOptions { written_unix_s: i64::MAX, ..ImportOptions::default() };
    perf::File::open(&magic, file)
        .and_then(|file| whyslow_collect::import(file, &options, &mut Silent))
        .expect("a whole file")
}

/// How often each chain of user code occurs, as module and address, innermost first.
type Stacks = BTreeMap<Vec<String>, i64>;

pub fn stacks(workshop: &Workshop, board: &mut Scoreboard) {
    let python = format!("{} records.py 20000", crate::python(workshop));
    workshop.build("nested", "-fomit-frame-pointer");
    for (name, command) in [("C", "./nested 0.5"), ("CPython", &python)] {
        workshop.shell(&format!(
            "perf record -q -N -o stacks.data -e cpu-clock:u -F 499 --call-graph dwarf,65528 -- {command}"
        ));
        let mut stacks = Stacks::new();
        for sample in
            workshop.shell("perf script -i stacks.data --max-stack 4096 --no-inline -F ip,dso").split("\n\n")
        {
            let frame = |line: &str| {
                let (address, module) = line.trim().trim_end_matches(')').split_once(" (")?;
                Some(format!("{}+{address}", module.rsplit('/').next()?)).filter(|_| module != "[unknown]")
            };
            *stacks.entry(sample.lines().filter_map(frame).collect()).or_default() += 1;
        }
        stacks.remove(&Vec::new());
        let all: i64 = stacks.values().sum();
        let profile = import(&workshop.path("stacks.data"));
        for sample in &profile.event_samples {
            let frame = |location: u32| {
                format!(
                    "{}+{:x}",
                    profile.module_of(location).name,
                    profile.locations[location as usize].address
                )
            };
            *stacks.entry(profile.stack(sample.stack).map(frame).collect()).or_default() -= 1;
        }
        stacks.retain(|_, surplus| *surplus != 0);
        stacks.iter().take(4).for_each(|(stack, surplus)| {
            println!("     {} only: {}", if *surplus > 0 { "perf" } else { "whyslow" }, stack.join(" "))
        });
        let differing: i64 = stacks.values().filter(|surplus| **surplus > 0).sum();
        board.check(
            &format!("{name}: of {all} DWARF stacks, those that differ"),
            &[differing as f64],
            at_most(0.0),
        );
    }
}

pub fn speed(whyslow: &Path, runs: usize, board: &mut Scoreboard) {
    let megabytes = |options, samples, board: &mut Scoreboard| {
        speed_with(&Workshop::new(whyslow), options, samples, runs, board)
    };
    megabytes("-g", SAMPLES_FOR_SPEED, board);
    let [usual, tenfold] = [1.0, 10.0].map(|factor| megabytes("", factor * SAMPLES_FOR_SPEED, board));
    board.check("whyslow's memory for the longer over the shorter", &[tenfold / usual], at_most(1.2));
}

/// `options` are for `perf record`. Returns whyslow's megabytes.
fn speed_with(workshop: &Workshop, options: &str, samples: f64, runs: usize, board: &mut Scoreboard) -> f64 {
    let python = crate::python(workshop);
    let seconds = 1.15 * samples / 100_000.0;
    let script =
        format!("import time\nwhile time.process_time() < {seconds}: exec(open('records.py').read())");
    std::fs::write(workshop.path("again.py"), script).expect("a writable folder");
    workshop.shell(&format!(
        "perf record -q -N -o big.data -e cpu-clock -c 10000 {options} -- {python} again.py 20000"
    ));
    let megabytes = std::fs::metadata(workshop.path("big.data")).map_or(0, |file| file.len() / 1_000_000);
    println!(
        "perf record {options}: {} samples, {megabytes} MB",
        report(workshop, "big.data")["samples"]["total"]
    );
    let commands =
        [format!("{} report big.data", quoted(workshop.binary())), "perf report --stdio -i big.data".into()];
    let rounds: Vec<_> =
        (0..runs).map(|_| commands.each_ref().map(|command| cost(workshop, command))).collect();
    for (index, name) in ["whyslow", "perf"].into_iter().enumerate() {
        let [seconds, megabytes] =
            [0, 1].map(|figure| spread(&rounds.iter().map(|round| round[index][figure]).collect::<Vec<_>>()));
        println!("     {name:8} {seconds} s, {megabytes} MB");
    }
    let ratios: Vec<_> = rounds.iter().map(|[ours, theirs]| theirs[0] / ours[0]).collect();
    board.check("perf report's time over whyslow's", &ratios, at_least(2.0));
    median(&Vec::from_iter(rounds.iter().map(|[ours, _]| ours[1])))
}
