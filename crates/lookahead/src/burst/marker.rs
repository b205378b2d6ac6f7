//! Times a thread whose system calls come too close together for landmarks.
//!
//! The trace tells how many instructions run between two executions of a chosen block, and a counting
//! breakpoint tells how often the free-running thread executes it.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use whyslow_sys::{Pid, procfs};

use super::events::HitCounter;
use crate::trace::Trace;
use crate::{Rate, RateMethod};

const FEWEST_HITS: u64 = 4;
/// Lets a server work off the requests that queued up during the pause.
const SETTLING: Duration = Duration::from_millis(1);
const WINDOW: Duration = Duration::from_millis(4);

#[derive(Debug, PartialEq)]
pub struct Marker {
    address: u64,
    instructions_per_hit: f64,
}

/// Picks an instruction that runs once per unit of work, such as a request.
///
/// Most code in a trace runs that often, so the commonest execution count is taken for it. Code that runs
/// once per batch would mislead, since batches grow during a pause.
pub fn choose(trace: Trace, system_calls: u32) -> Option<Marker> {
    let mut visits: FxHashMap<u64, (u64, u64, u64)> = FxHashMap::default();
    let mut total = 0;
    for instruction in trace.steps().flat_map(|step| &step.block.instructions) {
        let (count, _, last) = visits.entry(instruction.ip()).or_insert((0, total, 0));
        (*count, *last) = (*count + 1, total);
        total += 1;
    }
    let mut by_count: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for (&address, &(count, ..)) in &visits {
        by_count.entry(count).or_default().push(address);
    }
    // Hits may cost about as much as the thread's own system calls, and no more.
    let affordable =
        by_count.into_iter().filter(|(count, _)| (FEWEST_HITS..=u64::from(system_calls) + 1).contains(count));
    let (count, addresses) = affordable.max_by_key(|(count, addresses)| count * addresses.len() as u64)?;
    let address = addresses.into_iter().min_by_key(|address| visits[address].1)?;
    Some(Marker { address, instructions_per_hit: total as f64 / count as f64 })
}

pub fn rate(tid: Pid, marker: &Marker, hit_ns: f64) -> Option<Rate> {
    std::thread::sleep(SETTLING);
    let mut counter = HitCounter::start(tid, marker.address).ok()?;
    std::thread::sleep(WINDOW);
    let hits = counter.read().ok().filter(|hits| hits.count >= FEWEST_HITS)?;
    drop(counter);
    // The kernel tells user time from its own only at ticks, so this share is over the thread's whole life.
    let stat = procfs::ThreadFiles::new(tid, tid, false).stat().ok()?;
    let user_share = stat.user_ns as f64 / (stat.user_ns + stat.system_ns) as f64;
    let overhead_ns = hits.count as f64 * hit_ns;
    let user_ns = (hits.cpu_ns as f64 - overhead_ns) * user_share;
    let instructions = (hits.count as f64 * marker.instructions_per_hit) as u64;
    let trustworthy = user_ns > 0.0 && overhead_ns < hits.cpu_ns as f64 * 0.75;
    trustworthy.then_some(Rate { instructions, user_ns, method: RateMethod::Marker })
}
