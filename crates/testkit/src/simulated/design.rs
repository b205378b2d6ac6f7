//! What each driver knows of its PMU: the codes of the generic events, and which counters can count what.

/// Counters are bits: the general ones from 0, the fixed ones from here, and then the fields of PERF_METRICS.
const FIXED: u64 = 32;
const METRICS: u64 = 48;
pub(super) const SLOTS: u64 = 0x400;
pub(super) const LOADS: u64 = 0x1cd;
pub(super) const LOADS_AUX: u64 = 0x8203;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    Skylake,
    IceLake,
    GoldenCove,
    Gracemont,
    Zen3,
    Zen4,
    N1,
    V2,
    Ibs,
    /// Such as a memory controller.
    Uncore,
}

use Design::*;

pub(super) fn is_metric(code: u64) -> bool {
    code & !0x700 == 0x8000
}

impl Design {
    pub(super) fn is_intel(self) -> bool {
        matches!(self, Skylake | IceLake | GoldenCove | Gracemont)
    }

    pub(super) fn is_arm(self) -> bool {
        matches!(self, N1 | V2)
    }

    pub(super) fn is_core(self) -> bool {
        !matches!(self, Ibs | Uncore)
    }

    /// The code of a generic event, by its type and its number.
    pub fn generic(self, kind: u32, number: u64) -> Option<u64> {
        let hardware: [u64; 10] = match self {
            _ if self.is_intel() => [0x3c, 0xc0, 0x4f2e, 0x412e, 0xc4, 0xc5, 0x13c, 0, 0, 0x300],
            _ if self.is_arm() => [0x11, 0x08, 0x04, 0x03, 0x21, 0x10, 0x1d, 0x23, 0x24, 0],
            _ => [0x76, 0xc0, 0xff60, 0x964, 0xc2, 0xc3, 0, 0xa9, 0, 0],
        };
        // Loads, and their misses in L1, in the instruction cache, in the last level and in the TLB.
        let caches: [u64; 5] = match self {
            GoldenCove => [0x81d0, 0xe124, 0xe424, 0x12a, 0xe12],
            _ if self.is_intel() => [0x81d0, 0x151, 0x283, 0x1b7, 0xe08],
            _ if self.is_arm() => [0x04, 0x03, 0x01, 0x37, 0x05],
            _ => [0x40, 0xc860, 0x81, 0, 0xf045],
        };
        let code = match (kind, number) {
            (0, _) => *hardware.get(number as usize)?,
            (_, 0) => caches[0],
            (_, 0x1_0000..=0x1_0003) => caches[1 + (number & 3) as usize],
            _ => 0,
        };
        (code != 0).then_some(code)
    }

    /// The events that sysfs lists, besides those of top-down.
    pub(super) fn aliases(self) -> &'static [(&'static str, &'static str)] {
        const LOADS: (&str, &str) = ("mem-loads", "event=0xcd,umask=0x1,ldlat=3");
        match self {
            Skylake | IceLake => &[LOADS, ("mem-stores", "event=0xd0,umask=0x82")],
            GoldenCove => {
                &[LOADS, ("mem-stores", "event=0xcd,umask=0x2"), ("mem-loads-aux", "event=0x03,umask=0x82")]
            }
            Gracemont => {
                &[("mem-loads", "event=0xd0,umask=0x5,ldlat=3"), ("mem-stores", "event=0xd0,umask=0x6")]
            }
            N1 | V2 => &[
                ("l1i_cache_refill", "event=0x0001"),
                ("br_mis_pred_retired", "event=0x0022"),
                ("dtlb_walk", "event=0x0034"),
                ("ll_cache_miss_rd", "event=0x0037"),
            ],
            _ => &[],
        }
    }

    pub(super) fn samples_loads(self, code: u64) -> bool {
        self.is_intel() && code == if self == Gracemont { 0x5d0 } else { LOADS }
    }

    /// Whether PEBS ties it to an instruction. Cycles have a stand-in that it does.
    pub(super) fn is_precise(self, code: u64) -> bool {
        match code & 0xff {
            0xc0 => self != Skylake,
            0xc4 | 0xc5 => self != Skylake || code >> 8 != 0,
            event => matches!(event, 0x3c | 0xc6 | 0xcd | 0xd0..=0xd3),
        }
    }

    /// The counters that can count it, of `general` and the fixed ones. 0 if there is none.
    pub(super) fn counters(self, code: u64, precision: u64, general: u32, is_guest: bool) -> u64 {
        let any = (1u64 << general) - 1;
        if !self.is_intel() {
            return any | u64::from(self.is_arm() && code == 0x11) << FIXED;
        }
        let has_slots = matches!(self, IceLake | GoldenCove) && !is_guest;
        let (event, is_precise) = (code & 0xff, precision > 0);
        let allowed = match (self, code) {
            (Skylake, 0x3c) if precision == 3 => 0b10,
            (Skylake, _) if is_precise => 0xf,
            (_, 0xc0) if precision == 3 => return 1 << FIXED,
            (GoldenCove, 0xc0) if is_precise => 0xfe,
            (_, 0xc0) => any | 1 << FIXED,
            (_, 0x3c) => any | 1 << (FIXED + 1),
            (_, 0x300) => 1 << (FIXED + 2),
            (_, SLOTS) => u64::from(has_slots) << (FIXED + 3),
            _ if is_metric(code) => u64::from(has_slots) << (METRICS + (code >> 8 & 7)),
            (Gracemont, 0x5d0) => 0b11,
            (Gracemont, _) => any,
            (GoldenCove, LOADS) if is_precise => 0xfe,
            (GoldenCove, 0x2cd | 0x4a4 | 0x8a4) => 1,
            (GoldenCove, _) if event < 0x90 && !matches!(event, 0x2e | 0x3c) => 0xf,
            (IceLake, _) if matches!(event, 0x03..=0x0a | 0x1f..=0x28 | 0x48..=0x56 | 0x60..=0x8b | 0xb7..=0xbd) => {
                0xf
            }
            _ if matches!(event, 0xd0..=0xdf) => 0xf,
            _ => any,
        };
        let on_first = matches!(self, GoldenCove | Gracemont) && precision == 3;
        allowed & if on_first { 1 } else { any | !0 << FIXED }
    }
}

/// Whether each can have a counter. As in the kernel, the most constrained choose first, and take a fixed one if they can.
pub(super) fn fit(mut choices: Vec<u64>) -> bool {
    choices.sort_by_key(|counters| counters.count_ones());
    let mut used = 0;
    choices.iter().all(|counters| {
        let free = counters & !used;
        let best = if free >> FIXED != 0 { free >> FIXED << FIXED } else { free };
        used |= best & best.wrapping_neg();
        best != 0
    })
}
