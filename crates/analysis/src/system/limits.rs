//! Says so if something other than the program's own work on a CPU sets its pace.

use whyslow_profile::{Awaited, Target, Wait};

use crate::account::Account;
use crate::format::{bytes, whole_percent as percent};
use crate::monitor::{Series, mean_of, our_cpus};
use crate::weights::{fraction, heaviest};

/// In a shorter run, starting up is most of the waiting, and the kernel's ticks are too coarse.
const SHORTEST_NS: u64 = 300_000_000;
/// Time that is taken away from the program counts from this share on; time that it chooses to wait, from the next.
const TAKEN_SHARE: f64 = 0.2;
const WAITING_SHARE: f64 = 0.5;

#[derive(Clone, Debug, PartialEq)]
pub struct OutsideLimit {
    /// `swapping`, `throttling`, `steal`, `other-programs`, `disk` or `waiting`.
    pub kind: &'static str,
    /// Of the wall time.
    pub time_share: f64,
    pub text: String,
}

impl OutsideLimit {
    pub fn takes_cpus(&self) -> bool {
        matches!(self.kind, "throttling" | "steal" | "other-programs")
    }
}

pub(super) fn outside_limit(account: &Account, series: &[Series]) -> Option<OutsideLimit> {
    let (selection, summary) = (account.selection, &account.summary);
    let [_, kernel, waiting] = summary.wall_split().filter(|_| summary.wall_ns >= SHORTEST_NS)?;
    let (program, machine) = (|key| mean_of(series, true, key), |key| mean_of(series, false, key));
    let waited = |test: &dyn Fn(&Wait) -> bool| {
        fraction(account.cells.wall_ns(|row| row.wait().is_some_and(test)), summary.wall_ns as f64)
    };
    let (used, cpus) = (summary.cores_used(), f64::from(summary.run.cpus.max(1)));
    let queued = selection.queued_ns() / summary.wall_ns as f64;
    let queued_share = queued / (queued + used).max(1.0);
    let limit = |kind, time_share: f64, least: f64, text: String| {
        (time_share >= least).then_some(OutsideLimit { kind, time_share, text })
    };

    let swapping = || {
        let is_hit = program("major_faults") > 0.0 || summary.run.target() == Target::System;
        // With swap in memory, the time goes to the kernel's work rather than to waiting.
        let stalled = machine("memory_pressure")
            .min(waiting + kernel)
            .max(waited(&|wait| wait.awaited() == Awaited::Page));
        let text = format!(
            "The limit is memory: the machine is swapping ({}/s in, {}/s out), which takes {} of the time. Use less memory, or give it more.",
            bytes(machine("swap_in")),
            bytes(machine("swap_out")),
            percent(stalled)
        );
        limit("swapping", stalled, TAKEN_SHARE, text).filter(|_| is_hit && machine("swap_in") > 0.0)
    };
    let throttling = || {
        let held = program("throttled").min(waiting.max(queued_share));
        let text = format!(
            "The limit is its cgroup's CPU quota, which holds it back for {} of the time. Raise cpu.max (docker --cpus, or the CPU limit in Kubernetes).",
            percent(held)
        );
        limit("throttling", held, TAKEN_SHARE, text)
    };
    let steal = || {
        let stolen = machine("steal") / (machine("steal") + machine("busy")).max(1.0);
        let text = format!(
            "The limit is the host: it gave {} of this virtual machine's CPU time to others. Timings here will vary; use dedicated CPUs.",
            percent(stolen)
        );
        limit("steal", stolen, TAKEN_SHARE, text).filter(|_| used >= TAKEN_SHARE)
    };
    let other_programs = || {
        let others = machine("busy") - our_cpus(series);
        let text = format!(
            "The limit is a busy machine: other programs use {others:.1} of its {cpus} CPUs, and this one waits for a CPU {} of the time.",
            percent(queued_share)
        );
        limit("other-programs", queued_share, TAKEN_SHARE, text).filter(|_| others >= 0.5 * queued.min(cpus))
    };
    let disk = || {
        let blocked = waited(&|wait| wait.awaited().is_disk());
        let moved = machine("disk_read") + machine("disk_written");
        let text = format!(
            "The limit is the disk, not the CPU: the program waits for it {} of the time. The disk is {} busy, moving {}/s.",
            percent(blocked),
            percent(machine("disk_busy")),
            bytes(moved)
        );
        limit("disk", blocked, WAITING_SHARE, text).filter(|_| moved > 0.0)
    };
    // A service that waits for requests has no limit.
    let waits = || {
        let is_outside = |wait: &Wait| {
            !wait.awaited().is_in_program()
                && wait.awaited() != Awaited::Cpu
                && !selection.is_idling(wait.stack)
        };
        let outside =
            account.cells.rows.iter().filter_map(|row| {
                Some((&row.wait().filter(|wait| is_outside(wait))?.reason, row.time.wall_ns))
            });
        let ((reason, _), idle) = (heaviest(outside)?, waited(&is_outside));
        let text = format!(
            "The limit is not the CPU: for {} of the time no thread runs, and the longest wait is for {reason}.",
            percent(idle)
        );
        limit("waiting", idle, WAITING_SHARE, text).filter(|_| summary.run.target() == Target::Command)
    };
    swapping().or_else(throttling).or_else(disk).or_else(waits).or_else(steal).or_else(other_programs)
}

#[cfg(test)]
mod tests {
    use whyslow_profile::{Counter, CpuUse, Interval};

    use crate::{Filter, Selection};

    const SECOND: u64 = 1_000_000_000;

    /// A second in which it runs for 0.3 s, and waits for the rest.
    fn kind(reason: &str, counters: &[(Counter, u64)], [user, stolen]: [u32; 2]) -> Option<&'static str> {
        let mut profile = crate::test_profile::profile(&[("main", 300)]);
        (profile.totals.wall_ns, profile.run.cpus) = (SECOND, 1);
        profile.waits = vec![crate::test_profile::wait(0, reason, 300..1000)];
        let (counters, values) = counters.iter().map(|(counter, value)| (*counter as i32, *value)).unzip();
        let cpus = vec![CpuUse { user, stolen, idle: 100 - user - stolen, ..CpuUse::default() }];
        profile.intervals = vec![Interval { end_ns: SECOND, counters, values, cpus, ..Interval::default() }];
        crate::overview(&Selection::new(&profile, &Filter::default()), false)
            .system
            .limit
            .map(|limit| limit.kind)
    }

    #[test]
    fn each_limit_needs_its_own_evidence() {
        use Counter::*;
        let running = (ProgramUserNs, SECOND * 3 / 10);
        assert_eq!(
            kind("a page from disk or swap", &[(SwapInBytes, 1 << 28), (ProgramMajorFaults, 999)], [30, 0]),
            Some("swapping")
        );
        assert_eq!(kind("a page from disk or swap", &[(ProgramMajorFaults, 999)], [30, 0]), Some("waiting"));
        assert_eq!(
            kind("a free CPU", &[running, (ProgramThrottledNs, SECOND / 2)], [30, 0]),
            Some("throttling")
        );
        assert_eq!(kind("a free CPU", &[running], [100, 0]), Some("other-programs"));
        assert_eq!(kind("a free CPU", &[running], [30, 0]), None);
        assert_eq!(kind("a free CPU", &[running, (RecorderNs, SECOND * 7 / 10)], [100, 0]), None);
        assert_eq!(kind("a lock or another thread", &[running], [30, 60]), Some("steal"));
        assert_eq!(kind("the disk (/log)", &[(DiskWrittenBytes, 1 << 20)], [30, 0]), Some("disk"));
        assert_eq!(
            kind("a lock or another thread", &[(SwapInBytes, 1 << 28), (MemoryPressureNs, SECOND)], [30, 0]),
            None
        );
    }
}
