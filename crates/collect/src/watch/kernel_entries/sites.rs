//! Chooses, among a process's system call instructions, the few that a probe has breakpoints for.
//!
//! A *site* is the address after such an instruction. Those that the process is known to use take turns at being
//! measured. The other breakpoints try the rest, the calls that programs commonly spend time in first.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};

use memchr::memmem;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use whyslow_sys::regs::SYSCALL_INSTRUCTION;
use whyslow_sys::{Pid, memory, procfs};

use crate::stacks::Walk;
use crate::watch::syscalls;

/// Of x86's four debug registers, lookahead needs one.
const BREAKPOINTS: usize = 3;
/// A known site is measured as often as it has lately been found to take time, but keeps a chance,
const LEAST_CHANCE: f64 = 0.03;
/// and starts with a good one.
const FIRST_CHANCE: f64 = 0.5;
const CHANCE_DECAY: f64 = 0.93;
/// What a hit adds.
const HIT_CHANCE: f64 = 0.5;
/// The share of probes that wait for a long call at a site that has shown none.
const PATIENT_SHARE: f64 = 0.15;
/// The smallest mappings are searched first, up to this much. A larger one calls the kernel through the C library.
const SCANNED_BYTES: u64 = 32 << 20;
/// How far before a system call instruction its number is looked for.
const LOOK_BEHIND_BYTES: usize = 32;
#[rustfmt::skip]
const COMMON_CALLS: [&str; 28] = [
    "read", "write", "munmap", "mmap", "futex", "pread64", "pwrite64", "madvise", "brk", "mremap", "openat", "close",
    "recvfrom", "sendto", "writev", "newfstatat", "getdents64", "epoll_wait", "sendfile", "copy_file_range", "clone",
    "recvmsg", "sendmsg", "mprotect", "getrandom", "fsync", "unlink", "ioctl",
];

/// What one probe has breakpoints on.
pub(super) struct Watch {
    pub measured: Option<u64>,
    /// One over the chance that it had of being chosen.
    pub share: f64,
    pub has_long_calls: bool,
    /// Sites that the process may turn out to use.
    pub tried: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Sites {
    /// Each with its relative chance of being measured.
    known: Vec<(u64, f64)>,
    /// In the order in which they are tried. The common ones come round several times.
    candidates: VecDeque<u64>,
    /// Each with its likely number.
    all: FxHashMap<u64, Option<u64>>,
    with_long_calls: FxHashSet<u64>,
    /// For sites that serve several calls, by their callers.
    numbers: FxHashMap<u64, u64>,
}

/// A guess from the bytes before a system call instruction, which only orders the search.
fn likely_number(before: &[u8]) -> Option<u64> {
    if cfg!(target_arch = "x86_64") {
        // xor eax, eax, or else mov eax, NUMBER.
        let loaded = before.windows(5).rev().find_map(|code| match code {
            [0xb8, low, high @ 0..2, 0, 0] => Some(u16::from_le_bytes([*low, *high]).into()),
            _ => None,
        });
        if before.ends_with(&[0x31, 0xc0]) { Some(0) } else { loaded }
    } else {
        // mov x8, #NUMBER
        let mut words = before.as_rchunks().1.iter().rev().map(|word| u32::from_le_bytes(*word));
        words.find(|word| word & 0x7fe0_001f == 0x5280_0008).map(|word| u64::from(word >> 5 & 0xffff))
    }
}

/// The same at a system call instruction as after it.
fn callers_key(walk: &Walk) -> u64 {
    let mut hasher = FxBuildHasher.build_hasher();
    walk.frames.first().map(|frame| frame.function).hash(&mut hasher);
    walk.frames.iter().skip(1).take(3).for_each(|frame| frame.address.hash(&mut hasher));
    hasher.finish()
}

impl Sites {
    pub fn scan(tid: Pid) -> Self {
        let mut mappings = procfs::mappings(tid).unwrap_or_default();
        mappings.retain(|mapping| mapping.executable);
        mappings.sort_by_key(|mapping| mapping.end - mapping.start);
        let (mut found, mut room) = (Vec::new(), SCANNED_BYTES);
        for mapping in mappings {
            let Some(left) = room.checked_sub(mapping.end - mapping.start) else { break };
            let mut code = vec![0; (std::mem::replace(&mut room, left) - left) as usize];
            let _ = memory::read(tid, mapping.start, &mut code);
            let in_mapping = memmem::find_iter(&code, &SYSCALL_INSTRUCTION).map(|offset| {
                let number = likely_number(&code[offset.saturating_sub(LOOK_BEHIND_BYTES)..offset]);
                (mapping.start + (offset + SYSCALL_INSTRUCTION.len()) as u64, number)
            });
            // Where no match has a number, all are parts of other instructions.
            let in_mapping: Vec<_> = in_mapping.collect();
            if in_mapping.iter().any(|(_, number)| number.is_some()) {
                found.extend(in_mapping);
            }
        }
        Self { all: found.iter().copied().collect(), candidates: search_order(found), ..Self::default() }
    }

    /// While `is_searching`, a third of the probes only try sites.
    pub fn choose(&mut self, is_searching: bool) -> Watch {
        let total: f64 = self.known.iter().map(|(_, chance)| chance).sum();
        let span = if is_searching { 1.5 * total } else { total };
        let mut lot = fastrand::f64() * span;
        let drawn = self.known.iter_mut().find(|(_, chance)| {
            lot -= chance;
            lot < 0.0
        });
        let (measured, share) = drawn.map_or((None, 1.0), |(site, chance)| {
            (Some(*site), span / std::mem::replace(chance, (*chance * CHANCE_DECAY).max(LEAST_CHANCE)))
        });
        let count = (BREAKPOINTS - 2 * usize::from(measured.is_some())).min(self.candidates.len());
        let tried = self.candidates.range(..count).copied().filter(|site| !self.is_known(*site)).collect();
        self.candidates.rotate_left(count);
        let has_long_calls = measured
            .is_some_and(|site| self.with_long_calls.contains(&site) || fastrand::f64() < PATIENT_SHARE);
        Watch { measured, share, has_long_calls, tried }
    }

    fn is_known(&self, site: u64) -> bool {
        self.known.iter().any(|(known, _)| *known == site)
    }

    /// The process has been at this address.
    pub fn add_if_site(&mut self, address: u64) {
        if self.all.contains_key(&address) && !self.is_known(address) {
            self.known.push((address, FIRST_CHANCE));
        }
    }

    /// The process makes this call, from one of the sites that seem to have its number.
    pub fn add_call(&mut self, number: u64) {
        let sites: Vec<_> =
            self.all.iter().filter(|(_, likely)| **likely == Some(number)).map(|(site, _)| *site).collect();
        if !sites.iter().any(|site| self.is_known(*site)) {
            sites.into_iter().for_each(|site| self.add_if_site(site));
        }
    }

    pub fn note_long_call(&mut self, site: u64) {
        self.with_long_calls.insert(site);
    }

    /// The site that was measured held the thread.
    pub fn count_hit(&mut self, site: u64) {
        let chance = self.known.iter_mut().filter(|(known, _)| *known == site).map(|(_, chance)| chance);
        chance.for_each(|chance| *chance = (*chance + HIT_CHANCE).min(2.0));
    }

    /// The call that this stack makes, at a site that serves several.
    pub fn number(&self, walk: &Walk) -> Option<u64> {
        self.numbers.get(&callers_key(walk)).copied()
    }

    pub fn learn_number(&mut self, walk: &Walk, number: u64) {
        self.numbers.insert(callers_key(walk), number);
    }
}

/// Rounds of all the common sites, each followed by a part of the others.
fn search_order(sites: Vec<(u64, Option<u64>)>) -> VecDeque<u64> {
    let rank = |number: u64| COMMON_CALLS.iter().position(|name| *name == syscalls::name(number));
    let (mut common, mut others): (Vec<_>, Vec<_>) =
        sites.into_iter().partition(|(_, number)| number.and_then(rank).is_some());
    common.sort_by_key(|(_, number)| number.and_then(rank));
    // A site that loads no number serves many calls.
    others.sort_by_key(|(_, number)| number.is_some());
    let parts: Vec<_> =
        if others.is_empty() { vec![&others[..]] } else { others.chunks(common.len().max(1)).collect() };
    parts.into_iter().flat_map(|part| common.iter().chain(part)).map(|(site, _)| *site).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyslow_sys::Sysno;

    #[test]
    fn common_calls_are_tried_first_and_again() {
        let number = |call: Sysno| Some(call.id() as u64);
        let sites = vec![
            (1, number(Sysno::reboot)),
            (2, number(Sysno::close)),
            (3, None),
            (4, number(Sysno::read)),
            (5, number(Sysno::acct)),
        ];
        assert_eq!(search_order(sites), [4, 2, 3, 1, 4, 2, 5]);
    }

    #[test]
    fn a_site_stands_for_the_probes_that_it_sat_out() {
        fastrand::seed(1);
        let mut sites = Sites { all: (1..=3).map(|site| (site, None)).collect(), ..Sites::default() };
        (1..=4).for_each(|site| sites.add_if_site(site));
        let mut stood_for = [0.0; 4];
        for probe in 0..30_000 {
            let watch = sites.choose(probe % 3 == 0);
            watch.measured.into_iter().for_each(|site| stood_for[site as usize] += watch.share);
            watch.measured.into_iter().filter(|site| *site == 1).for_each(|site| sites.count_hit(site));
        }
        assert!(stood_for[1..].iter().all(|probes| (24_000.0..36_000.0).contains(probes)), "{stood_for:?}");
    }
}
