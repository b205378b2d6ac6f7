//! Brings what a program's region markers write into the profile.

use std::ffi::OsString;

use whyslow_probes::{Board, Note, RegionSums};
use whyslow_profile::{Facts, RegionId, RegionInstance, RegionTotals, TimeRange};

use crate::MILLISECOND_NS;
use crate::store::Store;

/// Further instances are only counted. The first limit keeps one busy region from crowding out the others.
const MOST_LISTED_OF_A_REGION: u64 = 2_000_000;
const MOST_LISTED: u64 = 5_000_000;
/// A note that is not finished by now has lost its writer.
const PATIENCE_NS: u64 = 1000 * MILLISECOND_NS;
/// Where the kernel lists Intel's cores, on a plain and on a hybrid chip.
const METRICS_PMUS: [&str; 2] =
    ["/sys/bus/event_source/devices/cpu", "/sys/bus/event_source/devices/cpu_core"];

#[derive(Clone, Copy, Default)]
struct Region {
    id: Option<RegionId>,
    listed: u64,
    unlisted: u64,
}

pub(crate) struct Regions {
    board: Board,
    origin_ns: u64,
    /// By their places on the board.
    regions: Vec<Region>,
    named: RegionId,
    listed: u64,
    /// Notes whose region has yet to get its name.
    waiting: Vec<Note>,
    paused_ns: Option<u64>,
    stuck_ns: Option<u64>,
}

/// The type of the PMU that has Intel's top-down metrics register.
fn metrics_pmu() -> Option<u32> {
    let has_metrics = |folder: &&str| {
        ["slots", "topdown-retiring"]
            .iter()
            .all(|event| std::fs::exists(format!("{folder}/events/{event}")).unwrap_or(false))
    };
    std::fs::read_to_string(format!("{}/type", METRICS_PMUS.into_iter().find(has_metrics)?))
        .ok()?
        .trim()
        .parse()
        .ok()
}

impl Regions {
    /// `None` where there is no shared memory to be had. Markers then do nothing.
    pub fn new() -> Option<Self> {
        let (board, regions) = (Board::new().ok()?, vec![Region::default(); Board::REGIONS]);
        Some(Self {
            board,
            origin_ns: 0,
            regions,
            named: 0,
            listed: 0,
            waiting: Vec::new(),
            paused_ns: None,
            stuck_ns: None,
        })
    }

    pub fn variable(&self) -> (&'static str, OsString) {
        self.board.variable()
    }

    /// Comes before the program runs.
    pub fn start(&mut self, origin_ns: u64, has_counters: bool) {
        self.origin_ns = origin_ns;
        let has_counters = has_counters && cfg!(target_arch = "x86_64");
        self.board.configure(origin_ns, has_counters, has_counters.then(metrics_pmu).flatten());
    }

    pub fn are_in_use(&self) -> bool {
        self.board.is_attached()
    }

    pub fn is_paused(&self) -> bool {
        self.board.is_paused()
    }

    pub fn gather(&mut self, store: &Store, now_ns: u64) {
        if self.board.is_attached() {
            let skips = self.stuck_ns.take_if(|since_ns| now_ns > *since_ns + PATIENCE_NS).is_some();
            self.take_notes(store, now_ns, skips);
        }
    }

    /// Between two runs of the command. The next must not start paused.
    pub fn resume(&mut self, store: &Store, now_ns: u64) {
        self.gather(store, now_ns);
        self.board.resume();
        self.add(Note::Resume(now_ns), &mut store.pending().facts);
    }

    fn take_notes(&mut self, store: &Store, now_ns: u64, skips: bool) {
        let mut notes = std::mem::take(&mut self.waiting);
        let earlier = notes.len();
        let is_stuck = self.board.drain(skips, |note| notes.push(note));
        self.stuck_ns = is_stuck.then(|| self.stuck_ns.filter(|_| notes.len() == earlier).unwrap_or(now_ns));
        let facts = &mut store.pending().facts;
        notes.into_iter().for_each(|note| self.add(note, facts));
    }

    fn id(&mut self, region: usize, facts: &mut Facts) -> Option<RegionId> {
        if self.regions[region].id.is_none() {
            facts.regions.push(self.board.name(region)?);
            self.regions[region].id = Some(self.named);
            self.named += 1;
        }
        self.regions[region].id
    }

    fn add(&mut self, note: Note, facts: &mut Facts) {
        match note {
            Note::Pause(time_ns) => _ = self.paused_ns.get_or_insert(time_ns),
            Note::Resume(time_ns) => {
                facts.unrecorded.extend(self.paused_ns.take().map(|start_ns| TimeRange {
                    start_ns: start_ns.saturating_sub(self.origin_ns),
                    end_ns: time_ns.max(start_ns).saturating_sub(self.origin_ns),
                }))
            }
            Note::Instance { region, tid, start_ns, end_ns } => {
                let Some(id) = self.id(region, facts) else { return self.waiting.push(note) };
                let tally = &mut self.regions[region];
                if tally.listed >= MOST_LISTED_OF_A_REGION || self.listed >= MOST_LISTED {
                    tally.unlisted += 1;
                    return;
                }
                (tally.listed, self.listed) = (tally.listed + 1, self.listed + 1);
                let (start_ns, length_ns) =
                    (start_ns.saturating_sub(self.origin_ns), end_ns.saturating_sub(start_ns));
                facts.instances.push(RegionInstance { region: id, tid, start_ns, length_ns });
            }
        }
    }

    pub fn finish(mut self, store: &Store, end_ns: u64) {
        if !self.board.is_attached() {
            return;
        }
        self.take_notes(store, end_ns, true);
        let facts = &mut store.pending().facts;
        self.add(Note::Resume(end_ns), facts);
        for region in 0..Board::REGIONS {
            let (Some(name), sums) = (self.board.name(region), self.board.sums(region)) else { continue };
            let RegionSums {
                counted,
                instructions,
                cycles,
                slots: [retiring, bad_speculation, frontend_bound, backend_bound],
                ..
            } = sums;
            let (listed, unlisted) =
                (self.regions[region].listed, sums.unlisted.saturating_add(self.regions[region].unlisted));
            let totals = |region| RegionTotals {
                region,
                unlisted,
                counted,
                instructions,
                cycles,
                retiring,
                bad_speculation,
                frontend_bound,
                backend_bound,
            };
            let totals = self.id(region, facts).map(totals);
            facts.region_totals.extend(totals);
            facts.warnings.extend((unlisted > 0).then(|| {
                format!("The region {name} ran too often to list: all its instances are counted, but its times and causes rest on {listed} of them.")
            }));
        }
        facts.warnings.extend(
            self.board
                .has_too_many_names()
                .then(|| format!("Regions with names beyond the first {} were ignored.", Board::REGIONS)),
        );
    }
}
