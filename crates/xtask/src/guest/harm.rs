//! Blocking system calls under each sampler on AArch64, which restarts them by other rules than x86-64.

use super::Guest;
use crate::scoreboard::{Scoreboard, at_most};

const SEEDS: u32 = 3;

pub fn run(board: &mut Scoreboard) {
    let setup = "chmod 777 /tmp; echo 2 > /proc/sys/kernel/perf_event_paranoid; ip link set lo up; \
                 mkdir -p /dev/pts; mount -t devpts pts /dev/pts; rm -f whyslow.data*";
    let commands: Vec<_> = [("root", "perf"), ("root", "ptrace"), ("nobody", "perf"), ("nobody", "ptrace")]
        .into_iter()
        .flat_map(|setup| (0..SEEDS).map(move |_| setup))
        .zip(1..)
        .map(|((user, sampler), seed)| {
            format!("{setup}; su {user} -c 'whyslow record --sampler {sampler} blocking {seed} 0.3'")
        })
        .collect();
    let outcomes = Guest::prepare().with_program("blocking").run(&commands);
    let harmed: Vec<_> = (commands.iter().zip(&outcomes))
        .filter(|(_, outcome)| outcome.status != 0 || !outcome.stdout.contains("\npassed "))
        .collect();
    harmed.iter().for_each(|(command, outcome)| println!("  {command}: {outcome:?}"));
    board.check("runs in which the program was harmed", &[harmed.len() as f64], at_most(0.0));
}
