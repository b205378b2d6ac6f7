//! Judges the samples of a recording of one loop, whose hot instruction is known.

use std::num::NonZeroU64;

use whyslow_profile::{EventRole, EventSample, LocationId, MemoryAccess, Profile, Skid, StackId};
use whyslow_sys::clock;
use whyslow_sys::known_work::{self, Maze};

use super::Check;
use crate::MILLISECOND_NS;

/// Long enough for every group to have dozens of turns.
const LOOP_NS: u64 = 2000 * MILLISECOND_NS;
/// 128 MiB of lines, each of which is visited once in so many rounds.
const MAZE_ORDER: u32 = 21;
const ROUNDS: NonZeroU64 = NonZeroU64::new(1 << MAZE_ORDER).unwrap();
/// Two seconds' worth from memory. An emulator's clock takes no account of misses.
const MOST_LOADS: u64 = 32 << 20;
/// A binary is loaded at a multiple of this, so an address within a page is the same in the process and the profile.
const PAGE_BYTES: u64 = 4096;
const LOOP_BYTES: u64 = 24;
const FEWEST_SAMPLES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KnownLoop {
    /// On a random bit.
    Branches,
    /// A chain of them, through more than the caches hold.
    Loads,
}

#[derive(Clone, Copy, Debug)]
pub struct LoopRun {
    pub kind: KnownLoop,
    pub rounds: u64,
    /// Of the branch or the load.
    pub address: u64,
}

impl KnownLoop {
    pub fn run(self) -> std::io::Result<LoopRun> {
        let maze = (self == Self::Loads).then(|| Maze::of_lines(MAZE_ORDER)).transpose()?;
        let (mut run, end_ns) =
            (LoopRun { kind: self, rounds: 0, address: 0 }, clock::own_cpu_ns() + LOOP_NS);
        while clock::own_cpu_ns() < end_ns && (maze.is_none() || run.rounds < MOST_LOADS) {
            run.address =
                maze.as_ref().map_or_else(|| known_work::flip_coins(ROUNDS), |maze| maze.walk(ROUNDS));
            run.rounds += ROUNDS.get();
        }
        Ok(run)
    }
}

/// A profile, or why there is none.
type Recording<'a> = Result<(&'a Profile, LoopRun), String>;

fn distance(profile: &Profile, run: LoopRun, location: LocationId) -> u64 {
    let ahead = profile.locations[location as usize].address.wrapping_sub(run.address) % PAGE_BYTES;
    ahead.min(PAGE_BYTES - ahead)
}

fn is_within(bytes: u64, profile: &Profile, run: LoopRun, stack: StackId) -> bool {
    profile.stack(stack).next().is_some_and(|leaf| distance(profile, run, leaf) <= bytes)
}

fn percent(outcomes: impl Iterator<Item = bool>) -> Result<f64, String> {
    let (passed, all) =
        outcomes.fold((0, 0), |(passed, all), passes| (passed + usize::from(passes), all + 1));
    if all < FEWEST_SAMPLES {
        Err(format!("it has only {all} samples"))
    } else {
        Ok(100.0 * passed as f64 / all as f64)
    }
}

/// With what makes up for the time in which the event had no counter.
fn samples_of(profile: &Profile, role: EventRole) -> Result<(Vec<&EventSample>, f64), String> {
    let event = profile
        .events
        .iter()
        .find(|event| event.role() == role)
        .ok_or("a plain run does not sample it here")?;
    let coverage =
        event.coverage.filter(|coverage| *coverage > 0.0 && !event.is_dropped).ok_or("it was left out")?;
    Ok((profile.event_samples.iter().filter(|sample| sample.event == event.id).collect(), 1.0 / coverage))
}

pub fn of_plain_run(kind: KnownLoop, recording: &Recording) -> Vec<Check> {
    let in_loop = |event, role| {
        let found = recording.clone().and_then(|(profile, run)| {
            percent(
                samples_of(profile, role)?
                    .0
                    .iter()
                    .map(|sample| is_within(LOOP_BYTES, profile, run, sample.stack)),
            )
        });
        Check::new(event, "% of the samples are in the loop", 70.0..=100.0, found)
    };
    let on_cause = |event, role| {
        let found = recording.clone().and_then(|(profile, run)| {
            let mut precise = samples_of(profile, role)?.0;
            precise.retain(|sample| matches!(sample.skid, Skid::None | Skid::Corrected));
            precise.first().ok_or("it is not precise here")?;
            percent(precise.iter().map(|sample| is_within(0, profile, run, sample.stack)))
        });
        Check::new(event, "% of the precise samples are on the instruction", 70.0..=100.0, found)
    };
    if kind == KnownLoop::Loads {
        return vec![
            in_loop("cache miss samples", EventRole::CacheMisses),
            on_cause("cache miss precision", EventRole::CacheMisses),
            in_loop("TLB miss samples", EventRole::TlbMisses),
        ];
    }
    let timed = recording.clone().and_then(|(profile, run)| {
        let seen = profile.samples.iter().filter(|sample| !sample.inferred);
        percent(seen.map(|sample| is_within(LOOP_BYTES, profile, run, sample.stack)))
    });
    let per_round = |role| {
        let (profile, run) = recording.clone()?;
        let (samples, scale) = samples_of(profile, role)?;
        percent(samples.iter().map(|_| true))?;
        Ok(samples.iter().map(|sample| sample.count as f64).sum::<f64>() * scale / run.rounds as f64)
    };
    vec![
        Check::new("timer samples", "% of the samples are in the loop", 70.0..=100.0, timed),
        in_loop("cycle samples", EventRole::Cycles),
        Check::new(
            "instruction periods",
            "for each round of 5.5",
            4.5..=6.5,
            per_round(EventRole::Instructions),
        ),
        Check::new(
            "mispredict periods",
            "for each random branch",
            0.35..=0.75,
            per_round(EventRole::BranchMisses),
        ),
        on_cause("mispredict precision", EventRole::BranchMisses),
    ]
}

/// Of the loop of branches, recorded with `-b`.
pub fn of_branch_records(recording: &Recording) -> Vec<Check> {
    let found = recording.clone().and_then(|(profile, run)| {
        let records = profile.event_samples.iter().flat_map(EventSample::branches);
        percent(records.map(|branch| distance(profile, run, branch.from) <= LOOP_BYTES))
    });
    vec![Check::new("branch records", "% of them are of the loop", 70.0..=100.0, found)]
}

/// Of the loop of loads, recorded with `--mem`.
pub fn of_loads(recording: &Recording) -> Vec<Check> {
    let share = |passes: &dyn Fn(bool, &MemoryAccess) -> bool| {
        let (profile, run) = recording.clone()?;
        let timed = profile.event_samples.iter().filter_map(|sample| {
            let access = sample.access().filter(|access| access.latency_cycles.is_some())?;
            let is_load = access.kind() == whyslow_profile::AccessKind::Load;
            is_load.then(|| passes(is_within(0, profile, run, sample.stack), access))
        });
        percent(timed)
    };
    let is_slow =
        |_, access: &MemoryAccess| access.latency_cycles.is_some_and(|cycles| (30..10_000).contains(&cycles));
    let has_address = |_, access: &MemoryAccess| access.address != 0 && access.address.is_multiple_of(64);
    vec![
        Check::new("load samples", "% are on the load", 70.0..=100.0, share(&|is_on_load, _| is_on_load)),
        Check::new("load latencies", "% are those of a miss", 70.0..=100.0, share(&is_slow)),
        Check::new("load addresses", "% are the start of a line", 70.0..=100.0, share(&has_address)),
    ]
}
