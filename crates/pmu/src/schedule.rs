//! Which events a core can count at once.
//!
//! The kernel multiplexes whole groups, and accepts a group that fits an empty PMU. If the watchdog's counter is then
//! in the way, the group silently never runs. So groups are sized here, against what is really free.

use std::collections::BTreeSet;

use crate::catalog::EventDefinition;
use crate::cpu::Vendor;
use crate::device::Pmu;
use crate::event::generic::Generic;
use crate::event::{Counter, Event};

/// Counters are bits: the general ones from 0, the fixed ones from here, and the fields of PERF_METRICS after them.
const FIRST_FIXED: u64 = 32;
const FIRST_SHARE: u64 = 48;
const ANY_GENERAL: u64 = u32::MAX as u64;

/// What an event takes up while it is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Any one of these.
    counters: u64,
    /// AMD adds the next counter to an event that can go up by more than 15 in a cycle.
    takes_pair: bool,
    /// An extra register, and the value that it must hold.
    register: Option<(Register, u64)>,
    pub(crate) is_slots: bool,
    /// A field of Intel's PERF_METRICS: 8 bits of a share, which the kernel reads only in a group led by `slots`.
    pub is_share_of_slots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Register {
    /// There are two.
    Offcore,
    /// The load latency threshold or the front-end filter. Intel asks that these be used one at a time.
    Filter,
}

impl Needs {
    pub(crate) fn of_code(pmu: &Pmu, config: &[u64; 4], alike: &[&EventDefinition], smt: bool) -> Self {
        let allowed =
            alike.iter().filter_map(|known| if smt { known.counters } else { known.counters_without_smt });
        let general = allowed.reduce(|some, others| some | others).map_or(ANY_GENERAL, u64::from);
        let mut needs = Self { counters: general, ..Self::default() };
        let (code, umask) = (pmu.term("event", config), pmu.term("umask", config));
        let is_plain = ["cmask", "inv", "edge"].iter().all(|term| pmu.term(term, config) == 0);
        match (pmu.cpu_id.vendor(), code, umask) {
            (Vendor::Intel, 0xc0, 0) if is_plain => needs.counters = ANY_GENERAL | 1 << FIRST_FIXED,
            (Vendor::Intel, 0x3c, 0) if is_plain => needs.counters = ANY_GENERAL | 1 << (FIRST_FIXED + 1),
            (Vendor::Intel, 0, 1..=7) => {
                (needs.counters, needs.is_slots) = (1 << (FIRST_FIXED + umask - 1), umask == 4)
            }
            (Vendor::Intel, 0, 0x80..=0x87) => {
                (needs.counters, needs.is_share_of_slots) = (1 << (FIRST_SHARE + umask - 0x80), true);
            }
            (Vendor::Intel, ..) if config[1] != 0 => {
                let is_offcore = matches!(code, 0xb7 | 0xbb | 0x2a | 0x2b);
                needs.register =
                    Some((if is_offcore { Register::Offcore } else { Register::Filter }, config[1]));
            }
            (Vendor::Amd, 0x03, _) => needs.takes_pair = true,
            (Vendor::Arm, 0x11, _) => needs.counters |= 1 << FIRST_FIXED,
            _ => {}
        }
        needs
    }

    /// Whether it can do without a general counter.
    pub fn has_fixed_counter(&self) -> bool {
        self.counters >> FIRST_FIXED != 0
    }

    /// The code is the kernel's secret, so this assumes the worst.
    pub(crate) fn of_generic(pmu: &Pmu, event: &Generic) -> Self {
        let is_intel = pmu.cpu_id.vendor() == Vendor::Intel;
        let is_offcore = is_intel && (event.name.starts_with("LLC-") || event.name.starts_with("node-"));
        Self {
            counters: if is_intel { 0b1111 } else { ANY_GENERAL },
            register: is_offcore.then_some((Register::Offcore, event.config)),
            ..Self::default()
        }
    }
}

/// The counters of one type of core that are ours to use.
#[derive(Clone, Debug)]
pub struct Capacity {
    pub general: u32,
    /// Of the events that are always on.
    pub reserved: Vec<Needs>,
}

impl Capacity {
    pub fn fits<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> bool {
        let events = events.into_iter().filter(|event| event.counter == Counter::Core);
        let needs: Vec<_> = self.reserved.iter().copied().chain(events.map(|event| event.needs)).collect();
        let values: BTreeSet<_> = needs.iter().filter_map(|needs| needs.register).collect();
        let values_in = |wanted| values.iter().filter(|(register, _)| *register == wanted).count();
        let present = !ANY_GENERAL | ((1 << self.general.min(32)) - 1);
        let choices: Vec<_> = needs
            .iter()
            .flat_map(|needs| {
                std::iter::repeat_n(needs.counters & present, 1 + usize::from(needs.takes_pair))
            })
            .collect();
        let mut owners = [None; 64];
        values_in(Register::Offcore) <= 2
            && values_in(Register::Filter) <= 1
            && (0..choices.len()).all(|event| seat(event, &choices, &mut owners, &mut 0))
    }

    /// Puts each set whole into a group, sharing events where it can: fewer groups each run for longer.
    pub(crate) fn pack(&self, mut sets: Vec<Vec<Event>>) -> Vec<Vec<Event>> {
        sets.sort_by_key(|set| std::cmp::Reverse(set.len()));
        let mut groups: Vec<Vec<Event>> = Vec::new();
        for set in sets {
            let additions = groups.iter().enumerate().map(|(index, group)| {
                let is_new = |event: &&Event| {
                    !group.iter().any(|other| {
                        other.identity == event.identity && other.attr.mode() == event.attr.mode()
                    })
                };
                (index, set.iter().filter(is_new).collect::<Vec<_>>())
            });
            let best = additions
                .filter(|(index, new)| self.fits(groups[*index].iter().chain(new.iter().copied())))
                .min_by_key(|(_, new)| new.len());
            match best {
                Some((index, new)) => groups[index].extend(new.into_iter().cloned()),
                None => groups.push(set),
            }
        }
        groups
    }
}

/// Finds `event` a counter, moving others to their alternatives if it must: one step of a bipartite matching.
fn seat(event: usize, choices: &[u64], owners: &mut [Option<usize>; 64], tried: &mut u64) -> bool {
    (0..64).rev().filter(|counter| choices[event] >> counter & 1 == 1).any(|counter| {
        let is_new = *tried >> counter & 1 == 0;
        *tried |= 1 << counter;
        let is_free = is_new && owners[counter].is_none_or(|owner| seat(owner, choices, owners, tried));
        if is_free {
            owners[counter] = Some(event);
        }
        is_free
    })
}
