//! Feeds each burst's trace to the core model, and a trace with values to the study of needless work.

use std::ops::Range;
use std::time::Duration;

use whyslow_lookahead::{Burst, Lookahead, measure_peaks};
use whyslow_model::core::Core;
use whyslow_model::{Addresses, Model, Region, Study, Surroundings, window_starts};
use whyslow_profile::{Machine, Modelled, Roofs, Work};
use whyslow_sys::procfs::{self, Mapping};
use whyslow_sys::{Pid, clock};

use super::runner::Job;

/// The size of its pages matters little to a trace with fewer than this.
const MANY_PAGES: usize = 64;
/// To list huge pages the kernel walks all page tables, so that is given a small share of the time.
const RESTS_PER_LISTING: u64 = 100;
const REPLAY_TIME: Duration = Duration::from_millis(8);
const SHORT_STUDY: Duration = Duration::from_millis(4);
const LONG_STUDY: Duration = Duration::from_millis(30);
/// A long study takes the budget of several bursts, so a short run first gets these many for the model.
const SHORT_STUDIES: u32 = 2;
const SHORT_STUDIES_IF_CROWDED: u32 = 8;

pub(super) struct Modeller {
    model: Model,
    study: Study,
    studies: u32,
    /// The latest studies that did not show how the program goes from item to item. Long ones get rarer with these.
    inconclusive: u32,
    has_described_machine: bool,
    replays: bool,
    /// A process, the time until which this holds, and its mappings with huge pages.
    huge: (Pid, u64, Vec<Range<u64>>),
}

impl Modeller {
    pub fn new(core: Core) -> Self {
        Modeller {
            model: Model::new(core),
            study: Study::default(),
            studies: 0,
            inconclusive: 0,
            has_described_machine: false,
            replays: std::env::var_os("WHYSLOW_REPLAY").is_none_or(|value| value != "off"),
            huge: Default::default(),
        }
    }

    fn machine(&self) -> Machine {
        let roofs = measure_peaks().map(|peaks| Roofs {
            scalar_flops: peaks.scalar_flops as f32,
            vector_flops: peaks.vector_flops as f32,
            vector_integer_operations: peaks.vector_integer_operations as f32,
            bytes: [peaks.l1_bytes as f32].into_iter().chain(self.model.bandwidths()).collect(),
        });
        Machine { roofs, ..self.model.machine() }
    }

    /// Of the latest burst, whose trace is lost.
    pub fn study(
        &mut self,
        Job { tid, is_crowded, .. }: Job,
        lookahead: &mut Lookahead,
    ) -> (Work, Addresses) {
        self.studies += 1;
        let is_early = self.studies <= if is_crowded { SHORT_STUDIES_IF_CROWDED } else { SHORT_STUDIES };
        let may_be_long = !is_early && (self.inconclusive + 1).is_power_of_two();
        self.study.begin(may_be_long);
        lookahead
            .retrace(tid, if may_be_long { LONG_STUDY } else { SHORT_STUDY }, |trace| self.study.read(trace));
        self.inconclusive = if is_early || self.study.has_seen_items(1) { 0 } else { self.inconclusive + 1 };
        self.study.finish()
    }

    pub fn model(
        &mut self,
        Job { pid, tid, .. }: Job,
        burst: &Burst,
        lookahead: &mut Lookahead,
        width: Option<f64>,
    ) -> Option<(Modelled, Addresses)> {
        let starts = Vec::from_iter(window_starts(burst.instructions).filter(|_| self.replays));
        let replayed = lookahead.replay(tid, &starts, REPLAY_TIME);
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
        let surroundings = Surroundings {
            instructions: burst.instructions,
            pages: burst.pages,
            regions: &regions,
            width,
            replayed: &replayed,
        };
        let (modelled, addresses) = self.model.analyze(lookahead.trace(), &surroundings)?;
        let machine = (!std::mem::replace(&mut self.has_described_machine, true)).then(|| self.machine());
        Some((Modelled { machine, met_denormals: burst.met_denormals, ..modelled }, addresses))
    }
}
