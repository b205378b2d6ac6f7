//! Times a command, with everything that it starts.

use std::process::{Command, Stdio};
use std::time::Instant;

use whyslow_sys::wait::{self, Change, Exit};
use whyslow_sys::{Pid, own_process, procfs};

#[derive(Clone, Copy, Default)]
pub struct Took {
    pub wall_s: f64,
    pub cpu_s: f64,
}

impl std::ops::Add for Took {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { wall_s: self.wall_s + other.wall_s, cpu_s: self.cpu_s + other.cpu_s }
    }
}

fn reap(pid: Pid) -> (Exit, f64) {
    match wait::block_on(pid) {
        Ok(Change::Exited { exit, usage, .. }) => (exit, usage.total_ns() as f64 / 1e9),
        other => panic!("process {pid} did not exit: {other:?}"),
    }
}

/// The command must succeed. The CPU time includes that of the processes that it leaves behind.
pub fn time(command: &mut Command) -> Took {
    own_process::adopt_orphans();
    let children = || procfs::children(own_process::pid());
    let (earlier, start) = (children(), Instant::now());
    let spawned = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let (exit, cpu_s) = reap(spawned.map(|child| child.id() as Pid).expect("the command starts"));
    let wall_s = start.elapsed().as_secs_f64();
    assert_eq!(exit, Exit::Code(0), "{command:?}");
    let orphans = children().into_iter().filter(|pid| !earlier.contains(pid));
    Took { wall_s, cpu_s: cpu_s + orphans.map(|pid| reap(pid).1).sum::<f64>() }
}
