//! How each hot load and store walks through memory.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{AccessKind, LINE_BYTES, LocationId};

use super::branches::Portion;
use super::{Ratio, Site, Tally, Traces, detail_ratio};
use crate::estimate::Estimate;

const SHOWN_NAMES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct AccessRow<'a> {
    pub site: Site<'a>,
    pub opcode: &'a str,
    pub kind: AccessKind,
    pub size: u32,
    pub count: Option<Estimate>,
    /// The usual step in bytes; `None` if the addresses are scattered.
    pub stride: Option<i64>,
    /// The share of its accesses in bursts that saw that pattern.
    pub pattern_share: Ratio,
    /// The most that it touched within one trace: a lower bound for the run.
    pub footprint_bytes: u64,
    /// The share of the bytes of its cache lines that any instruction used.
    pub line_use: Ratio,
    pub misaligned: Ratio,
    pub line_splits: Ratio,
    /// The global variables or mappings that it touches, commonest first.
    pub data: Vec<(&'a str, Ratio)>,
    /// From its lowest to its highest process address in the commonest of those.
    pub addresses: Range<u64>,
}

#[derive(Default)]
struct AccessTally<'a> {
    count: Tally,
    strides: FxHashMap<Option<i64>, Tally>,
    most_lines: u64,
    line_bytes: Tally,
    used_bytes: Tally,
    misaligned: Tally,
    line_splits: Tally,
    data: FxHashMap<&'a str, (Tally, Range<u64>)>,
}

impl<'a> Traces<'_, 'a> {
    pub(crate) fn accesses_of(&self, portion: &Portion<'a>, limit: usize) -> Vec<AccessRow<'a>> {
        let wanted = self.selection.filter.data_addresses.as_ref();
        let mut tallies = FxHashMap::<_, AccessTally>::default();
        for &(index, access) in &portion.accesses {
            let burst = self.bursts[index].burst;
            if wanted.is_some_and(|wanted| {
                !access.ranges.iter().any(|range| range.start < wanted.end && wanted.start < range.end)
            }) {
                continue;
            }
            let tally =
                tallies.entry((access.location, access.operation, access.kind, access.size)).or_default();
            let add = |tally: &mut Tally, count: u64| tally.add(index, count as f64 * detail_ratio(burst));
            add(&mut tally.count, access.count);
            add(tally.strides.entry(access.stride).or_default(), access.count);
            add(&mut tally.line_bytes, access.lines.saturating_mul(LINE_BYTES));
            add(&mut tally.used_bytes, access.used_bytes);
            add(&mut tally.misaligned, access.misaligned);
            add(&mut tally.line_splits, access.line_splits);
            tally.most_lines = tally.most_lines.max(access.lines);
            for range in &access.ranges {
                let (count, extent) = tally
                    .data
                    .entry(&range.name)
                    .or_insert_with(|| (Tally::default(), range.start..range.end));
                add(count, range.count);
                *extent = extent.start.min(range.start)..extent.end.max(range.end);
            }
        }
        let row =
            |((location, operation, kind, size), tally): ((LocationId, u32, i32, u32), AccessTally<'a>)| {
                let (stride, with_stride) =
                    self.hottest(tally.strides, |count| count, 1).pop().unwrap_or_default();
                let data = self.hottest(tally.data, |(count, _)| count, SHOWN_NAMES);
                AccessRow {
                    site: self.selection.site(location),
                    opcode: &self.selection.profile.operations[operation as usize].opcode,
                    kind: AccessKind::try_from(kind).unwrap_or_default(),
                    size,
                    count: self.count(&tally.count),
                    stride,
                    pattern_share: self.share(&with_stride, &tally.count),
                    footprint_bytes: tally.most_lines.saturating_mul(LINE_BYTES),
                    line_use: self.share(&tally.used_bytes, &tally.line_bytes),
                    misaligned: self.share(&tally.misaligned, &tally.count),
                    line_splits: self.share(&tally.line_splits, &tally.count),
                    addresses: data.first().map(|(_, (_, extent))| extent.clone()).unwrap_or_default(),
                    data: data
                        .iter()
                        .map(|(name, (count, _))| (*name, self.share(count, &tally.count)))
                        .collect(),
                }
            };
        self.hottest(tallies, |tally| &tally.count, limit).into_iter().map(row).collect()
    }
}
