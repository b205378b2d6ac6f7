//! Looks for sampled states of the real thread in a run.

use super::arena::Arena;
use super::asm::RSP;
use super::layout::{PROBE_BYTES, PROBES};
use super::pages::{PAGE_BYTES, Pages};

/// Each look at memory costs an exit, and a spin loop would ask for one on every turn.
const MOST_COMPARISONS: u32 = 4000;

/// A state to look for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    pub rip: u64,
    /// In the order of [`super::CpuState::gprs`].
    pub gprs: [u64; 16],
    /// Some pages as they were at that moment, by address. They tell apart moments with equal registers.
    pub pages: Vec<(u64, Vec<u8>)>,
}

/// How often a run passed through a probe's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurrence {
    Never,
    /// After this many instructions.
    Once(u64),
    Repeatedly,
}

impl Occurrence {
    pub fn position(&self) -> Option<u64> {
        if let Occurrence::Once(position) = self { Some(*position) } else { None }
    }
}

/// What translated code checks, besides the registers, before it exits for a probe.
#[derive(Clone, Copy)]
pub struct Watch {
    pub rip: u64,
    /// An address in a copied page, and the four bytes that must be there.
    pub word: Option<(u32, u32)>,
}

/// Each probe watches the word in which it differs from the most others, such as a counter. That spares a
/// loop whose registers always match from exiting on every turn.
pub fn watches(probes: &[Probe], pages: &Pages) -> Vec<Watch> {
    let watch = |probe: &Probe| {
        let mut best = (0, None);
        for (index, (page, bytes)) in probe.pages.iter().enumerate() {
            let Some(copy) = pages.existing_copy(*page) else { continue };
            let same_pages = probes.iter().filter_map(|other| other.pages.get(index)).map(|(_, other)| other);
            let changed: Vec<_> = same_pages.filter(|other| *other != bytes).collect();
            for (offset, word) in (0..PAGE_BYTES).step_by(4).zip(bytes.as_chunks::<4>().0) {
                let differing =
                    changed.iter().filter(|other| other.get(offset..offset + 4) != Some(word)).count();
                if differing > best.0 {
                    best = (differing, Some((copy + offset as u32, u32::from_le_bytes(*word))));
                }
            }
        }
        Watch { rip: probe.rip, word: best.1 }
    };
    probes.iter().map(watch).collect()
}

pub struct Search<'a> {
    pub probes: &'a [Probe],
    pub occurrences: Vec<Occurrence>,
    /// How often each probe's registers matched.
    matches: Vec<u32>,
}

impl<'a> Search<'a> {
    pub fn new(arena: &mut Arena, probes: &'a [Probe]) -> Self {
        for (index, value) in probes.iter().flat_map(|probe| probe.gprs).enumerate() {
            arena.set(PROBES + 8 * index as u32, value);
        }
        Search { probes, occurrences: vec![Occurrence::Never; probes.len()], matches: vec![0; probes.len()] }
    }

    /// Whether there is no point in going on. Probes are evenly spaced in time, and the last comes before `limit`.
    pub fn is_over(&self, position: u64, limit: u64) -> bool {
        let Some(share) = limit.checked_div(self.probes.len() as u64) else { return false };
        let passed =
            self.occurrences.iter().rposition(|found| *found != Occurrence::Never).map_or(0, |last| last + 1);
        let end = match self.occurrences[..passed].last() {
            // A program that goes round meets all the states in its first round, wherever the samples really were. Only
            // going on shows that they recur. Samples that are met far out are seldom of that kind.
            Some(Occurrence::Once(met)) if passed == self.probes.len() => {
                let furthest = self.occurrences.iter().filter_map(Occurrence::position).fold(*met, u64::max);
                (furthest + furthest / (2 * passed as u64)).max((4 * furthest).min(limit / 3))
            }
            Some(Occurrence::Once(met)) => met + 2 * share,
            _ if self.occurrences.iter().all(|found| *found == Occurrence::Repeatedly) => 0,
            _ => share.saturating_mul(passed as u64 + 1),
        };
        position > end
    }

    /// Notes that the registers equal a probe's after `position` instructions.
    pub fn sight(&mut self, arena: &mut Arena, pages: &Pages, index: usize, position: u64) {
        let Some(probe) = self.probes.get(index) else { return };
        let mut copies =
            probe.pages.iter().filter_map(|(page, real)| Some((pages.existing_copy(*page)?, real)));
        let occurrence = &mut self.occurrences[index];
        self.matches[index] += 1;
        if self.matches[index] > MOST_COMPARISONS {
            *occurrence = Occurrence::Repeatedly;
        } else if copies.all(|(copy, real)| arena.bytes(copy, PAGE_BYTES) == real) {
            let is_first = *occurrence == Occurrence::Never;
            *occurrence = if is_first { Occurrence::Once(position) } else { Occurrence::Repeatedly };
        }
        if *occurrence == Occurrence::Repeatedly {
            arena.set(PROBES + index as u32 * PROBE_BYTES + u32::from(RSP) * 8, !probe.gprs[RSP as usize]);
        }
    }
}
