//! The model against the time of real programs, and against replays of their windows on the real core.

use std::collections::BTreeMap;
use std::fs::{self, File};

use whyslow_profile::{Profile, Replay};
use whyslow_testkit::{Recorded, Workshop};

use crate::cost::programs::{USUAL, write_inputs};
use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_least, at_most, median, percent};
use crate::{findings, real};

const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"];
const WRONG_PARAMETERS: [&str; 2] = ["alu 6 @alu", "mispredict-cycles 150"];
/// These also run with the model misled, and with its table withheld.
const TRIED_FURTHER: [&str; 6] = ["bzip2", "lz4", "lua", "awk", "life", "percentiles"];
const SHOWN: usize = 30;

/// By program, function and address.
type Windows = BTreeMap<(String, String, u64), Vec<Replay>>;

struct Survey<'a> {
    workshop: &'a Workshop,
    runs: usize,
    unexplained: Vec<f64>,
    /// By how many points the unexplained share rises with each wrong parameter,
    rises: [Vec<f64>; 2],
    /// and level 1 moves at most without this core's table.
    moves: Vec<f64>,
    windows: Windows,
}

fn points(runs: &[Recorded], key: &str) -> f64 {
    let all = runs.iter().map(|run| 100.0 * number(&run.json, &format!("/topdown/{key}")));
    let known = Vec::from_iter(all.filter(|value| value.is_finite()));
    if known.is_empty() { f64::NAN } else { median(&known) }
}

impl Survey<'_> {
    fn record(&self, command: &str, environment: &[(&str, &str)]) -> Recorded {
        self.workshop.record_with(
            self.workshop.whyslow("", &format!("record {command}")).envs(environment.iter().copied()),
        )
    }

    fn repeat(&self, command: &str, environment: &[(&str, &str)]) -> Vec<Recorded> {
        (0..self.runs).map(|_| self.record(command, environment)).collect()
    }

    fn keep_windows(&mut self, name: &str) {
        let file = File::open(self.workshop.path("whyslow.data")).expect("a profile");
        let profile: Profile = whyslow_profile::read(file).expect("a whole profile");
        for window in
            profile.bursts.iter().flat_map(|burst| &burst.modelled).flat_map(|modelled| &modelled.replays)
        {
            let frame = profile.frames[window.location as usize].last();
            let function = frame.map(|frame| profile.functions[frame.function as usize].name.clone());
            let key = (
                name.into(),
                function.unwrap_or_default(),
                profile.locations[window.location as usize].address,
            );
            self.windows.entry(key).or_default().push(window.cycles);
        }
    }

    fn take(&mut self, name: &str, command: &str) {
        let mut usual = Vec::new();
        for _ in 0..self.runs {
            usual.push(self.record(command, &[]));
            self.keep_windows(name);
        }
        let [unexplained, fit, replayed] =
            ["unexplained", "modelled_over_measured", "replayed_share"].map(|key| points(&usual, key));
        println!("{name:32}{unexplained:12.0}{fit:8.0}{replayed:10.0}");
        self.unexplained.push(unexplained);
        if !TRIED_FURTHER.contains(&name) {
            return;
        }
        let alone = points(&self.repeat(command, &[("WHYSLOW_REPLAY", "off")]), "unexplained");
        for (index, parameter) in WRONG_PARAMETERS.iter().enumerate() {
            fs::write(self.workshop.path("wrong.txt"), parameter).expect("a writable folder");
            let wrong = self.repeat(command, &[("WHYSLOW_REPLAY", "off"), ("WHYSLOW_CORE", "wrong.txt")]);
            self.rises[index].push(points(&wrong, "unexplained") - alone);
        }
        // The first recording with another table only calibrates it.
        self.record(command, &[("WHYSLOW_TABLE", "generic")]);
        let withheld = self.repeat(command, &[("WHYSLOW_TABLE", "generic")]);
        let moves = LEVEL_1.map(|key| (points(&withheld, key) - points(&usual, key)).abs());
        self.moves.push(moves.into_iter().fold(0.0, f64::max));
    }
}

/// Lists the code whose windows the model is most wrong about.
fn compare(windows: &Windows, board: &mut Scoreboard) {
    let sum = |all: &[Replay], figure: fn(&Replay) -> f32| {
        all.iter().map(|replay| f64::from(figure(replay))).sum::<f64>()
    };
    let ratio = |replay: &Replay| f64::from(replay.measured / replay.modelled);
    let ratios = |all: &[Replay]| Vec::from_iter(all.iter().map(ratio).filter(|ratio| ratio.is_normal()));
    let mut worst = Vec::from_iter(
        windows
            .iter()
            .filter(|(_, all)| !ratios(all).is_empty())
            .map(|(key, all)| (median(&ratios(all)), key, all)),
    );
    let weight = |(ratio, _, all): &(f64, _, &Vec<Replay>)| ratio.ln().abs() * (all.len() as f64).sqrt();
    worst.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    println!("\n{:>8}{:>14}  where", "windows", "real / model");
    for (ratio, (program, function, address), all) in worst.iter().take(SHOWN) {
        println!("{:8}{ratio:14.2}  {program}: {address:x} in {function:.60}", all.len());
    }
    let all = Vec::from_iter(windows.values().flatten().copied());
    let branchy = Vec::from_iter(
        all.iter().copied().filter(|replay| replay.modelled_mispredicts > replay.with_mispredicts / 2.0),
    );
    let mispredicts = sum(&branchy, |replay| replay.measured_mispredicts)
        / sum(&branchy, |replay| replay.modelled_mispredicts);
    println!(
        "\n{} windows; real over modelled cycles has a median of {:.2}",
        ratios(&all).len(),
        median(&ratios(&all))
    );
    println!(
        "mispredicts cost {mispredicts:.2} times the model's cycles, in the {} windows that have many",
        branchy.len()
    );
    let is_close = |ratio: &f64| (0.8..=1.25).contains(ratio);
    board.check(
        "windows that the model has within a quarter, %",
        &[percent(&ratios(&all), is_close)],
        at_least(80.0),
    );
}

/// With no `names`, it takes every program of `cost`, `realistic` and `real`.
pub fn run(workshop: &Workshop, runs: usize, names: &[String], board: &mut Scoreboard) {
    let (unexplained, rises, moves, windows) = Default::default();
    let mut survey = Survey { workshop, runs, unexplained, rises, moves, windows };
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    println!("{:32}{:>12}{:>8}{:>10}", "program", "unexplained", "model", "replayed");
    write_inputs(workshop);
    USUAL.iter().filter(|(name, _)| is_wanted(name)).for_each(|(name, command)| survey.take(name, command));
    let folder = crate::root().join("suites/realistic");
    let mut files =
        Vec::from_iter(findings::rows(&folder.join("labels.tsv")).into_iter().map(|row| row[0].clone()));
    files.dedup();
    for (file, name) in
        files.iter().filter_map(|file| Some((file, file.split('.').next().filter(|name| is_wanted(name))?)))
    {
        findings::build(workshop, &folder.join(file));
        survey.take(name, &format!("./{name}"));
    }
    real::each_slow_program(workshop, is_wanted, |name| survey.take(name, "./slow"));

    compare(&survey.windows, board);
    let known = Vec::from_iter(survey.unexplained.iter().copied().filter(|share| share.is_finite()));
    println!("{} of {} programs could be timed", known.len(), survey.unexplained.len());
    board.check("unexplained time, %", &known, at_most(8.0));
    board.check("programs with over 20%, %", &[percent(&known, |share| *share > 20.0)], at_most(0.0));
    if !survey.moves.is_empty() {
        for (parameter, rises) in WRONG_PARAMETERS.iter().zip(&survey.rises) {
            board.check(&format!("rise with `{parameter}` and no replay, points"), rises, at_least(5.0));
        }
        board.check("level 1 without this core's table moves, points", &survey.moves, at_most(5.0));
    }
}
