//! Precise samples of loads and stores: how long they took, and what served them.
//!
//! Each sample weighs as many accesses as its period. The processor may have sampled only those above some latency,
//! so shares are of the sampled kind of access, and not of all.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{AccessKind, FunctionId, LocationId, MemoryAccess, MemoryLevel};

use super::accesses::{AccessSample, accesses, count, grouped, mean_latency, total_latency};
use super::contention::{self, ContendedLine};
use super::kept_code::KeptCode;
use crate::ratio::observed_share;
use crate::{Ratio, Selection, Site, heaviest_first};

/// Each band is twice as wide as the one before, from this many cycles up.
const FIRST_BAND_END: u32 = 8;
const LAST_BAND_START: u32 = 1024;
const SHOWN_NAMES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct SampledMemory<'a> {
    pub all: Service,
    /// In order of latency.
    pub bands: Vec<LatencyBand>,
    pub rows: Vec<SampledAccess<'a>>,
    pub contended_lines: Vec<ContendedLine<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SampledAccess<'a> {
    pub(crate) location: LocationId,
    pub site: Site<'a>,
    pub opcode: Option<String>,
    pub kind: Option<AccessKind>,
    /// Of the selection's latency, or of its accesses if no latency was measured.
    pub share: f64,
    pub service: Service,
    /// The global variables or mappings that it touches, commonest first.
    pub data: Vec<(&'a str, Ratio)>,
    /// From its lowest to its highest process address in the commonest of those.
    pub addresses: Range<u64>,
}

/// How some accesses were served. Shares are of those accesses.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub samples: u64,
    /// In cycles.
    pub mean_latency: Option<f64>,
    /// Commonest first. Empty if the processor does not say.
    pub levels: Vec<LevelShare>,
    pub tlb_misses: Option<f64>,
    pub remote: Option<f64>,
    pub contended: Option<f64>,
    pub locked: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LevelShare {
    pub level: MemoryLevel,
    pub remote: bool,
    pub share: f64,
    pub mean_latency: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LatencyBand {
    pub least_cycles: u32,
    /// The start of the next band, if there is one.
    pub below_cycles: Option<u32>,
    pub samples: u64,
    pub latency_share: f64,
}

impl Service {
    pub(crate) fn of(seen: &[AccessSample]) -> Self {
        let has_source = |access: &MemoryAccess| access.level() != MemoryLevel::Unknown;
        let share = |test: &dyn Fn(&MemoryAccess) -> Option<bool>| {
            let known = count(seen, |access| test(access).is_some());
            (known > 0.0).then(|| count(seen, |access| test(access) == Some(true)) / known)
        };
        let flag =
            |flag: fn(&MemoryAccess) -> bool| share(&|access| has_source(access).then(|| flag(access)));
        let with_source = count(seen, has_source).max(1.0);
        let level = |((level, remote), group): ((MemoryLevel, bool), Vec<AccessSample>)| LevelShare {
            level,
            remote,
            share: count(&group, |_| true) / with_source,
            mean_latency: mean_latency(&group),
        };
        let by_level =
            grouped(seen, |seen| has_source(seen.access).then(|| (seen.access.level(), seen.access.remote)));
        let mut levels: Vec<_> = by_level.into_iter().map(level).collect();
        levels.sort_by(|a, b| b.share.total_cmp(&a.share));
        Self {
            samples: seen.len() as u64,
            mean_latency: mean_latency(seen),
            levels,
            tlb_misses: share(&|access| access.tlb_miss),
            remote: flag(|access| access.remote),
            contended: flag(|access| access.contended),
            locked: flag(|access| access.locked),
        }
    }
}

fn selected<'a>(selection: &Selection<'a>, code: &KeptCode) -> Vec<AccessSample<'a>> {
    let filter = &selection.filter;
    let kinds = |access: &MemoryAccess| {
        let kind = access.kind.map(|_| if access.kind() == AccessKind::Store { "store" } else { "load" });
        kind.into_iter().chain(access.locked.then_some("atomic")).collect()
    };
    let is_wanted = |&AccessSample { access, location, .. }: &AccessSample| {
        filter.data_addresses.as_ref().is_none_or(|range| range.contains(&access.address))
            && access.latency_cycles >= filter.least_latency
            && code.is_selected(location, || kinds(access))
    };
    accesses(selection).filter(is_wanted).collect()
}

fn bands(seen: &[AccessSample]) -> Vec<LatencyBand> {
    let start =
        |cycles: u32| if cycles < FIRST_BAND_END { 0 } else { (1 << cycles.ilog2()).min(LAST_BAND_START) };
    let all_cycles = total_latency(seen).max(1.0);
    let band = |(least_cycles, group): (u32, Vec<AccessSample>)| LatencyBand {
        least_cycles,
        below_cycles: (least_cycles < LAST_BAND_START).then(|| (least_cycles * 2).max(FIRST_BAND_END)),
        samples: group.len() as u64,
        latency_share: total_latency(&group) / all_cycles,
    };
    grouped(seen, |seen| seen.access.latency_cycles.map(start)).into_iter().map(band).collect()
}

fn rows<'a>(
    selection: &Selection<'a>,
    code: &KeptCode,
    seen: &[AccessSample<'a>],
    limit: usize,
) -> Vec<SampledAccess<'a>> {
    let is_timed = mean_latency(seen).is_some();
    let weight =
        |group: &[AccessSample]| if is_timed { total_latency(group) } else { count(group, |_| true) };
    let all = weight(seen).max(1.0);
    let groups = grouped(seen, |seen| Some((seen.location, seen.access.kind)));
    let mut groups: Vec<_> = groups.into_values().map(|group| (weight(&group), group)).collect();
    groups.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.len().cmp(&a.1.len())));
    let row = |(weight, group): (f64, Vec<AccessSample<'a>>)| {
        let (AccessSample { location, access, .. }, samples) = (group[0], group.len() as u64);
        let mut names = FxHashMap::<_, u64>::default();
        group.iter().for_each(|seen| *names.entry(seen.access.data).or_default() += 1);
        let names = heaviest_first(names);
        let addresses =
            || group.iter().filter(|seen| seen.access.data == names[0].0).map(|seen| seen.access.address);
        let named = |(name, count): &(u32, u64)| {
            (&*selection.profile.data_names[*name as usize], observed_share(*count, samples, samples))
        };
        SampledAccess {
            location,
            site: selection.site(location),
            opcode: code.opcode(location),
            kind: access.kind.map(|_| access.kind()),
            share: weight / all,
            service: Service::of(&group),
            data: names.iter().take(SHOWN_NAMES).map(named).collect(),
            addresses: addresses().min().unwrap_or(0)..addresses().max().unwrap_or(0).saturating_add(1),
        }
    };
    groups.into_iter().take(limit).map(row).collect()
}

pub(super) fn rows_of<'a>(selection: &Selection<'a>, function: FunctionId) -> Vec<SampledAccess<'a>> {
    let code = KeptCode::new(selection);
    let mut seen = selected(selection, &code);
    seen.retain(|seen| selection.function_at(seen.location) == function);
    rows(selection, &code, &seen, usize::MAX)
}

pub(super) fn view<'a>(selection: &Selection<'a>, limit: usize) -> Option<SampledMemory<'a>> {
    accesses(selection).next()?;
    let code = KeptCode::new(selection);
    let seen = selected(selection, &code);
    Some(SampledMemory {
        all: Service::of(&seen),
        bands: bands(&seen),
        rows: rows(selection, &code, &seen, limit),
        contended_lines: contention::lines(selection, &seen, limit),
    })
}
