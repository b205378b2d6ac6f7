//! Whether a program's system calls give what they give alone, over many seeded runs.

use std::collections::BTreeSet;

use whyslow_testkit::Workshop;
use whyslow_testkit::harm::{Setup, Trial, run_all};

use crate::scoreboard::{Scoreboard, at_most};

/// `rest` is the first seed, and then names of cases and manners. One run from a failure's seed repeats it.
pub fn run(workshop: &Workshop, runs: usize, rest: &[String], board: &mut Scoreboard) {
    let first: u64 = rest.first().map_or(1, |seed| seed.parse().expect("a seed is a number"));
    let words = rest.get(1..).unwrap_or_default().join(" ");
    let at_once = 2 * std::thread::available_parallelism().map_or(1, usize::from).min(8);
    workshop.build("blocking", "");
    let mut skipped = BTreeSet::new();
    for setup in Setup::ALL {
        let can_attach = setup.can_attach(workshop);
        // Every second run is killed, and every third attached.
        let trial = |seed: u64| Trial {
            words: words.clone(),
            kills: seed.is_multiple_of(2),
            attaches: can_attach && seed.is_multiple_of(3),
            ..Trial::new(setup, seed)
        };
        let trials: Vec<_> = (first..).take(runs).map(trial).collect();
        let verdicts = run_all(workshop, &trials, at_once);
        println!(
            "\n{setup}: {runs} runs ({} killed, {} attached), {} calls checked",
            trials.iter().filter(|trial| trial.kills).count(),
            trials.iter().filter(|trial| trial.attaches).count(),
            verdicts.iter().map(|verdict| verdict.calls).sum::<u64>()
        );
        let failures: Vec<_> = verdicts.iter().filter(|verdict| verdict.failure.is_some()).collect();
        failures.iter().for_each(|verdict| println!("  {verdict}"));
        board.check("runs in which the program was harmed", &[failures.len() as f64], at_most(0.0));
        skipped.extend(verdicts.into_iter().flat_map(|verdict| verdict.skipped));
    }
    skipped.iter().for_each(|case| println!("skipped {case}"));
}
