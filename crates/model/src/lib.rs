//! A model of caches, TLBs, branch predictor and core, fed by a trace, and a study of the work in it.
//! `docs/model.md` explains it.
#![forbid(unsafe_code)]

mod blame;
pub mod core;
mod loops;
mod op;
mod pipeline;
#[cfg(test)]
mod properties;
mod replays;
mod scenarios;
mod straight;
#[cfg(test)]
mod tests;
mod window;
mod work;

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_isa::trace::{Replayed, Trace};
use whyslow_profile::{LocationId, Machine, Modelled};

use crate::core::{Core, cycles};
use crate::pipeline::{Run, Scenario};
use crate::replays::Replays;
use crate::scenarios::Scenarios;
pub use crate::window::window_starts;
use crate::window::{FrontEnd, Part};
pub use crate::work::Study;

/// Repeated code is kept small enough for the code cache.
const REPEATED_BYTES: usize = 6000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no table for a core called `{0}`; there are {1}")]
    UnknownCore(String, String),
    #[error("`{0}` is not a parameter of a core; docs/model.md lists them")]
    UnknownKey(String),
    #[error("`{key}` is `{value}`, and has to be {expected}")]
    BadValue { key: String, value: String, expected: String },
}

/// One mapping of the traced process.
#[derive(Clone, Debug)]
pub struct Region {
    pub addresses: Range<u64>,
    pub has_huge_pages: bool,
}

/// What is known besides the start of a trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surroundings<'a> {
    /// Of the whole trace.
    pub instructions: u64,
    pub pages: usize,
    /// In order of address.
    pub regions: &'a [Region],
    /// The instructions a cycle that the core was seen to take from one thread.
    pub width: Option<f64>,
    /// At about some of the `window_starts`.
    pub replayed: &'a [Replayed],
}

impl Surroundings<'_> {
    fn mapped_bytes(&self, address: u64) -> Option<u64> {
        let region =
            self.regions.get(self.regions.partition_point(|region| region.addresses.end <= address))?;
        region.addresses.contains(&address).then(|| region.addresses.end - region.addresses.start)
    }
}

/// Code addresses, which the locations of a result stand for until its keeper has named them.
#[derive(Default)]
pub struct Addresses {
    all: Vec<u64>,
    ids: FxHashMap<u64, LocationId>,
}

impl Addresses {
    fn id(&mut self, address: u64) -> LocationId {
        *self.ids.entry(address).or_insert_with(|| {
            self.all.push(address);
            self.all.len() as LocationId - 1
        })
    }

    pub fn of(&self, location: LocationId) -> u64 {
        self.all[location as usize]
    }
}

pub struct Model {
    core: Core,
    front_end: FrontEnd,
    run: Run,
}

impl Model {
    pub fn new(core: Core) -> Self {
        Model { front_end: FrontEnd::new(&core), core, run: Run::default() }
    }

    pub fn machine(&self) -> Machine {
        let Core { name, sizes, delays, traits, port_names, .. } = &self.core;
        Machine {
            core: name.clone(),
            is_checked: traits.checked,
            is_calibrated: traits.calibrated,
            ports: port_names.clone(),
            width: sizes.width as u32,
            cache_bytes: [sizes.l1_kib, sizes.l2_kib, sizes.l3_kib].map(|kib| kib as u64 * 1024).into(),
            latency_cycles: [delays.l1, delays.l2, delays.l3, delays.dram]
                .map(|ticks| cycles(ticks) as f32)
                .into(),
            tlb_entries: sizes.tlb_entries as u64,
            denormal_cycles: cycles(delays.denormal) as f32,
            vector_bytes: sizes.vector_bytes as u32,
            roofs: None,
        }
    }

    /// The bytes that the core can load in a cycle from L2, L3 and DRAM.
    pub fn bandwidths(&self) -> [f32; 3] {
        let delays = &self.core.delays;
        [delays.l2_line, delays.l3_line, delays.dram_line].map(|ticks| 64.0 / cycles(ticks.max(1)) as f32)
    }

    /// `None` if the trace is too short to say anything about, or too much of it is new to the model.
    pub fn analyze(&mut self, trace: Trace, surroundings: &Surroundings) -> Option<(Modelled, Addresses)> {
        const FEWEST_INSTRUCTIONS: usize = 200;
        let window = self.front_end.window(trace, Part::Windows, surroundings, &self.core);
        if window.events.len() < FEWEST_INSTRUCTIONS || 4 * window.unfamiliar > window.events.len() {
            return None;
        }
        let sibling_share = surroundings.width.map_or(0.0, |width| self.core.sibling_share(width));
        let (scenarios, mut addresses) =
            (Scenarios::run(&mut self.run, &window, &self.core, sibling_share), Addresses::default());
        let replays = Replays::new(
            &mut self.run,
            &window,
            &scenarios,
            surroundings.replayed,
            &self.core,
            &mut addresses,
        );
        let modelled = Modelled {
            blocks: scenarios.blocks(&window, &replays, &self.core, &mut addresses),
            instructions: blame::instructions(&window, &scenarios, &mut addresses),
            loops: loops::hottest(&window, &scenarios.retirements, &self.core, &mut addresses),
            sibling_share: sibling_share as f32,
            replays: replays.windows,
            ..Modelled::default()
        };
        Some((modelled, addresses))
    }

    /// The cycles of each pass through straight-line `code` that is repeated many times, with all its data in L1.
    pub fn repeated_cycles(&mut self, code: &[u8]) -> f64 {
        let copies = (REPEATED_BYTES / code.len().max(1)).clamp(4, 100) * 2;
        self.steady_cycles(
            code,
            copies,
            Scenario { always_decodes: self.core.traits.caches_only_loops, ..Scenario::default() },
        )
    }

    /// The same for the body of a loop, which needs no decoding.
    pub fn loop_cycles(&mut self, code: &[u8]) -> f64 {
        self.steady_cycles(code, 16, Scenario { always_fetches: true, ..Scenario::default() })
    }

    fn steady_cycles(&mut self, code: &[u8], copies: usize, scenario: Scenario) -> f64 {
        let (blocks, words) = straight::unrolled(code, copies);
        let (trace, surroundings) =
            (Trace::new(&blocks, &words), Surroundings { instructions: u64::MAX, ..Surroundings::default() });
        // The first time only warms the front end.
        self.front_end.window(trace, Part::All, &surroundings, &self.core);
        let window = self.front_end.window(trace, Part::All, &surroundings, &self.core);
        let run = self.run.simulate(
            &window,
            &self.core,
            Scenario { always_hits: true, always_predicts: true, ..scenario },
        );
        let halfway =
            run.retirements().get((window.events.len() / 2).saturating_sub(1)).copied().unwrap_or(0);
        cycles(run.ticks() - halfway) / (copies / 2) as f64
    }
}
