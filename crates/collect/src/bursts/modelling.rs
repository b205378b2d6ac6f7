//! Feeds each burst's trace to the core model.

use std::ops::Range;

use whyslow_isa::Trace;
use whyslow_lookahead::Burst;
use whyslow_model::core::Core;
use whyslow_model::{Addresses, Model, Region, Surroundings};
use whyslow_profile::Modelled;
use whyslow_sys::procfs::{self, Mapping};
use whyslow_sys::{Pid, clock};

use super::runner::Job;

/// The size of its pages matters little to a trace with fewer than this.
const MANY_PAGES: usize = 64;
/// To list huge pages the kernel walks all page tables, so that is given a small share of the time.
const RESTS_PER_LISTING: u64 = 100;

pub(super) struct Modeller {
    model: Model,
    has_described_machine: bool,
    /// A process, the time until which this holds, and its mappings with huge pages.
    huge: (Pid, u64, Vec<Range<u64>>),
}

impl Modeller {
    pub fn new(core: Core) -> Self {
        Modeller { model: Model::new(core), has_described_machine: false, huge: Default::default() }
    }

    pub fn model(
        &mut self,
        Job { pid, tid, .. }: Job,
        burst: &Burst,
        trace: Trace,
        width: Option<f64>,
    ) -> Option<(Modelled, Addresses)> {
        let start_ns = clock::now_ns();
        if burst.pages >= MANY_PAGES && (self.huge.0 != pid || start_ns > self.huge.1) {
            let ranges = procfs::huge_page_mappings(tid).unwrap_or_default();
            self.huge = (pid, start_ns + RESTS_PER_LISTING * (clock::now_ns() - start_ns), ranges);
        }
        let region = |mapping: &Mapping| Region {
            addresses: mapping.start..mapping.end,
            has_huge_pages: self.huge.0 == pid
                && self.huge.2.iter().any(|huge| huge.contains(&mapping.start)),
        };
        let regions: Vec<_> = burst.mappings.iter().map(region).collect();
        let surroundings =
            Surroundings { instructions: burst.instructions, pages: burst.pages, regions: &regions, width };
        let (modelled, addresses) = self.model.analyze(trace, &surroundings)?;
        let machine =
            (!std::mem::replace(&mut self.has_described_machine, true)).then(|| self.model.machine());
        Some((Modelled { machine, met_denormals: burst.met_denormals, ..modelled }, addresses))
    }
}
