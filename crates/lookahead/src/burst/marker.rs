//! Times a thread with a counting breakpoint, long after the pause.
//!
//! The trace tells how many instructions run between two executions of a chosen one, and the breakpoint
//! tells how often the free-running thread executes it.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use whyslow_sys::{Pid, procfs};

use super::events::HitCounter;
use super::recurrence::Recurrence;
use crate::{Rate, RateMethod};

pub const FEWEST_HITS: u64 = 4;
/// Lets a server work off the requests that queued up during the pause.
const SETTLING: Duration = Duration::from_millis(1);
const WINDOW: Duration = Duration::from_millis(4);

#[derive(Debug, PartialEq)]
pub struct Marker {
    address: u64,
    instructions_per_hit: f64,
}

/// For a server: picks an instruction that runs once per request.
///
/// Most of its code runs that often, so the commonest execution count is taken for it. Code that runs once
/// per batch of requests would mislead, since batches grow during a pause.
pub fn per_request(recurrence: &Recurrence, system_calls: u32) -> Option<Marker> {
    let mut executions: FxHashMap<u64, u64> = FxHashMap::default();
    for (block, visits) in &recurrence.blocks {
        for instruction in &block.instructions {
            *executions.entry(instruction.ip()).or_default() += u64::from(visits.count);
        }
    }
    // Hits may be about as frequent as the thread's own system calls, and no more.
    let affordable = FEWEST_HITS..=u64::from(system_calls) + 1;
    let mut by_count: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for (address, count) in executions.into_iter().filter(|(_, count)| affordable.contains(count)) {
        by_count.entry(count).or_default().push(address);
    }
    let (count, addresses) =
        by_count.into_iter().max_by_key(|(count, addresses)| count * addresses.len() as u64)?;
    let instructions_per_hit = f64::from(recurrence.instructions) / count as f64;
    Some(Marker { address: addresses.into_iter().min()?, instructions_per_hit })
}

/// For steady work: picks the block that recurs most evenly, if any does so evenly enough.
pub fn most_regular(recurrence: &Recurrence, most_hits: u64) -> Option<Marker> {
    /// The standard error of the mean gap, as a share of it.
    const LARGEST_ERROR: f64 = 0.15;
    /// Added to the unevenness, since the best of many candidates looks better than it is.
    const LUCK: f64 = 0.1;
    let total = f64::from(recurrence.instructions);
    let rare = recurrence
        .blocks
        .iter()
        .filter(|(_, visits)| (FEWEST_HITS + 2..=most_hits).contains(&visits.count.into()));
    let throughout = rare.filter(|(_, visits)| {
        let longest_absence = f64::from(visits.first).max(total - f64::from(visits.last));
        longest_absence < (3.0 * visits.mean_gap()).max(0.05 * total)
    });
    let mut candidates: Vec<_> = throughout
        .map(|(block, visits)| {
            ((visits.unevenness() + LUCK) / f64::from(visits.count - 1).sqrt(), block.address(), visits)
        })
        .filter(|(error, ..)| *error < LARGEST_ERROR)
        .collect();
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    // A breakpoint would also count the passes of another block that runs through the address.
    let (_, address, visits) = candidates
        .into_iter()
        .find(|(_, address, visits)| recurrence.executions(*address) == visits.count.into())?;
    Some(Marker { address, instructions_per_hit: visits.mean_gap() })
}

pub fn rate(tid: Pid, marker: &Marker, hit_ns: f64) -> Option<Rate> {
    std::thread::sleep(SETTLING);
    let mut counter = HitCounter::start(tid, marker.address).ok()?;
    let mut read_later = || {
        std::thread::sleep(WINDOW / 2);
        counter.read().ok()
    };
    let (halfway, hits) = (read_later()?, read_later()?);
    drop(counter);
    // Uneven halves mean that the thread has moved on to other work.
    let (early, late) = (halfway.count, hits.count.saturating_sub(halfway.count));
    if hits.count < FEWEST_HITS || early > 2 * late || late > 2 * early {
        return None;
    }
    // The kernel tells user time from its own only at ticks, so this share is over the thread's whole life.
    let usage = procfs::ThreadFiles::new(tid, tid, false).stat().ok()?.own;
    let user_share = usage.user_ns as f64 / (usage.user_ns + usage.system_ns) as f64;
    let overhead_ns = hits.count as f64 * hit_ns;
    let user_ns = (hits.cpu_ns as f64 - overhead_ns) * user_share;
    let per_ns = hits.count as f64 * marker.instructions_per_hit / user_ns;
    (user_ns > 0.0 && overhead_ns < hits.cpu_ns as f64 / 2.0)
        .then_some(Rate { per_ns, method: RateMethod::Marker })
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyslow_isa::trace::{Block, Trace};

    /// Blocks of 10, 50 and 10 instructions, at 0, 100 and 200.
    fn choose_from(steps: &[u64], choose: impl Fn(&Recurrence) -> Option<Marker>) -> Option<Marker> {
        let blocks = [(0, 10), (100, 50), (200, 10)].map(|(address, length)| Block {
            instructions: iced_x86::Decoder::with_ip(64, &vec![0x90; length], address, 0)
                .into_iter()
                .collect(),
            ..Block::default()
        });
        choose(&Recurrence::of(Trace::new(&blocks, steps)))
    }

    #[test]
    fn a_request_is_preferred_to_a_batch() {
        let marker = choose_from(&[0, 1, 1, 1, 1, 1].repeat(4), |recurrence| per_request(recurrence, 40));
        assert_eq!(marker, Some(Marker { address: 100, instructions_per_hit: 52.0 }));
    }

    #[test]
    fn a_block_of_one_phase_is_no_marker() {
        let phase = [2, 0].repeat(10);
        let choose = |rest: Vec<u64>| choose_from(&[phase.clone(), rest].concat(), |r| most_regular(r, 20));
        assert_eq!(choose(vec![0; 500]), None);
        assert_eq!(choose(vec![0; 2]).map(|marker| marker.instructions_per_hit), Some(20.0));
    }
}
