//! How often each event happens in a piece of code, by the vendors' descriptions of the events.

use super::design::Design::{self, *};
use super::design::{self, SLOTS};

const GHZ: f64 = 2.6;
const L3_CYCLES: f64 = 50.0;
/// The part of the loads that Intel's cores follow for their latency.
const FOLLOWED: f64 = 1.0 / 8.0;
/// Of a mispredict's cost, the part in which the front end is fetching anew.
const REFETCHING: f64 = 0.2;
/// `perf_mem_data_src` for a load that hit L3, and for one from this node's memory.
const FROM_L3: u64 = 2 | (0x40 | 2) << 5;
const FROM_MEMORY: u64 = 2 | (0x80 | 2) << 5;

pub enum Work {
    /// Codes, and their counts in a nanosecond. Others read 0, and none takes a sample.
    Rates(Vec<(u64, f64)>),
    Function(Function),
}

/// A loop, by the shares of its time that it loses. The core's other thread is idle.
#[derive(Clone, Copy, Default)]
pub struct Function {
    pub mispredicts: f64,
    /// To loads from memory, one at a time.
    pub memory: f64,
    /// To arithmetic.
    pub core: f64,
    /// In each cycle, the loads that miss L2 and the first TLB, and hit the next of each. Other work hides them.
    pub near_misses: f64,
    /// The branch or the load, an instruction soon after it, and what is loaded.
    pub cause: u64,
    pub later: u64,
    pub data: u64,
}

/// Slots in a cycle, the cycles that a mispredict costs, and memory's latency in nanoseconds.
fn timings(design: Design) -> [f64; 3] {
    match design {
        Skylake => [4.0, 16.5, 90.0],
        IceLake => [5.0, 17.0, 105.0],
        GoldenCove => [6.0, 17.0, 125.0],
        Gracemont => [5.0, 13.0, 125.0],
        Zen3 | Ibs | Uncore => [6.0, 18.0, 105.0],
        Zen4 => [6.0, 18.0, 120.0],
        N1 => [4.0, 11.0, 95.0],
        V2 => [8.0, 11.0, 115.0],
    }
}

impl Work {
    /// In a nanosecond.
    pub(super) fn rate(&self, design: Design, code: u64) -> f64 {
        match self {
            Self::Rates(rates) => {
                rates.iter().find(|(known, _)| *known == code).map_or(0.0, |(_, rate)| *rate)
            }
            Self::Function(function) => GHZ * function.per_cycle(design, code),
        }
    }
}

impl Function {
    /// Level 1: the front end, bad speculation, the back end and retiring.
    pub fn shares(&self) -> [f64; 4] {
        let stalls = [
            0.02 + REFETCHING * self.mispredicts,
            (1.0 - REFETCHING) * self.mispredicts,
            self.memory + self.core,
        ];
        [stalls[0], stalls[1], stalls[2], 1.0 - stalls.iter().sum::<f64>()]
    }

    fn far_misses(&self, design: Design) -> f64 {
        self.memory / (timings(design)[2] * GHZ)
    }

    /// The latency and the source of a sampled load. IBS picks any operation, which is seldom one that missed.
    pub(super) fn load(&self, design: Design, is_any_operation: bool, chance: f64) -> Option<(u64, u64)> {
        let ([width, _, memory_ns], far) = (timings(design), self.far_misses(design));
        let picked =
            chance * if is_any_operation { self.shares()[3] * width } else { far + self.near_misses };
        let near = (picked < far + self.near_misses).then_some((L3_CYCLES as u64, FROM_L3));
        if picked < far { Some(((memory_ns * GHZ) as u64, FROM_MEMORY)) } else { near }
    }

    fn per_cycle(&self, design: Design, code: u64) -> f64 {
        let ([width, penalty, _], shares) = (timings(design), self.shares());
        let [frontend, wasted, backend, retiring] = shares;
        let (ipc, mispredicts) = (retiring * width, self.mispredicts / penalty + 1e-6);
        let (far, near) = (self.far_misses(design), self.near_misses);
        // Those of a healthy program: some in each millisecond.
        let (rare, refetching) = (1e-5, REFETCHING * self.mispredicts);
        if design.is_intel() {
            return match code {
                0x3c | 0x300 => 1.0,
                0x13c | 0x23c => 0.01,
                0xc0 | 0x2c2 | 0xc2 => ipc,
                0xc4 => 0.2 * ipc,
                0xc5 | 0x4c5 => mispredicts,
                0x81d0 | 0x82d0 | 0x2cd | 0x6d0 => 0.2 * ipc,
                0x20d1 | 0x80d1 | 0x1b7 | 0x12a => far,
                0x412e => 1.5 * far,
                0x1cd | 0x5d0 => FOLLOWED * (far + near),
                0x11d0 | 0xe08 | 0xe12 | 0x283 | 0xe424 => rare,
                SLOTS | 0x1a4 => width,
                0x19c | 0x71 => frontend * width,
                0x2a4 | 0x74 => backend * width,
                0x8a4 => wasted * width,
                0x10a4 => self.memory * width,
                // Of bad speculation, some slots issue on the wrong path and the others recover.
                0x10e => (retiring + 0.7 * wasted) * width,
                0x10d => 0.3 * wasted,
                0x400_019c | 0x500_019c | 0x600_019c => refetching,
                0x7271 => refetching * width,
                0x8d71 => (frontend - refetching) * width,
                0x400_04a3 => backend,
                0x1400_14a3 => self.memory,
                // PERF_METRICS has each share in 255ths.
                _ if design::is_metric(code) => {
                    let fields = [retiring, wasted, frontend, backend, 0.0, wasted, refetching, self.memory];
                    width * (fields[(code >> 8 & 7) as usize] * 255.0).round() / 255.0
                }
                _ => 0.0,
            };
        }
        if design.is_arm() {
            // The slots after a mispredict count as stalls: a cycle's worth in the front end, and three in the back.
            let stalled = [frontend + mispredicts, backend + 3.0 * mispredicts].map(|share| share * width);
            return match code {
                0x11 => 1.0,
                0x08 | 0x3a => ipc,
                0x1b => (retiring + wasted) * width,
                0x21 => 0.2 * ipc,
                0x10 | 0x22 => mispredicts,
                0x03 => far + near,
                0x05 => near + rare,
                0x37 => far,
                0x01 | 0x34 => rare,
                0x23 => frontend,
                0x24 => backend,
                0x3b => width - stalled[0] - stalled[1],
                0x3d => stalled[1],
                0x3e => stalled[0],
                0x3f => stalled[0] + stalled[1],
                _ => 0.0,
            };
        }
        match code {
            0x76 => 1.0,
            0xc0 | 0xc1 => ipc,
            0xc2 => 0.2 * ipc,
            0xc3 => mispredicts,
            0x964 => far + near,
            0x4843 => far,
            0x81 | 0xf045 => rare,
            0xa9 => frontend,
            _ if design == Zen3 => 0.0,
            0x1_0000_01a0 => frontend * width,
            0x1_0000_1ea0 => backend * width,
            0x1_0600_01a0 => refetching,
            0x7aa => (retiring + wasted) * width,
            0x2d6 => backend,
            0xa2d6 => self.memory,
            _ => 0.0,
        }
    }
}
