//! The JSON for loads and stores, traced or sampled.

use std::ops::Range;

use whyslow_analysis::{self as analysis, AccessRow, Source};

use super::places::Site;
use super::traces::{Estimate, Ratio};
use crate::views::{hex, list};
use crate::{access_kind, memory_level, sharing};

views! {
    /// A sampled one has lookahead's keys too, which are null where only that knows.
    struct Access<'a>(
        site: &'a analysis::Site,
        data: &[(&'a str, analysis::Ratio)],
        span: &Range<u64>,
        traced: Option<&'a AccessRow>,
    ) {
        ..site: Site<'a> = Site::new(site),
        opcode: Option<&'a str> = traced.map(|row| row.opcode),
        kind: Option<&'a str> = traced.map(|row| access_kind(row.kind)),
        size: Option<u32> = traced.map(|row| row.size),
        count: Option<Estimate> = traced.and_then(|row| row.count).map(Estimate::new),
        pattern: Option<&'a str> =
            traced.map(|row| if row.stride.is_some() { "stride" } else { "scattered" }),
        stride: Option<i64> = traced.and_then(|row| row.stride),
        pattern_share: Option<Ratio> = traced.map(|row| Ratio::new(row.pattern_share)),
        min_footprint_bytes: Option<u64> = traced.map(|row| row.footprint_bytes),
        line_use: Option<Ratio> = traced.map(|row| Ratio::new(row.line_use)),
        misaligned: Option<Ratio> = traced.map(|row| Ratio::new(row.misaligned)),
        line_splits: Option<Ratio> = traced.map(|row| Ratio::new(row.line_splits)),
        data: Vec<DataShare<'a>> = list(data, DataShare::new),
        data_start: String = hex(span.start),
        data_end: String = hex(span.end),
        source?: &'a str = None,
        share?: f64 = None,
        served?: Service = None,
    }

    struct DataShare<'a>((name, share): &(&'a str, analysis::Ratio)) {
        name: &'a str = name,
        share: Ratio = Ratio::new(*share),
    }

    struct Service(service: &analysis::Service) {
        samples: u64 = service.samples,
        mean_latency_cycles: Option<f64> = service.mean_latency,
        levels: Vec<LevelShare> = list(&service.levels, LevelShare::new),
        tlb_misses: Option<f64> = service.tlb_misses,
        remote: Option<f64> = service.remote,
        contended: Option<f64> = service.contended,
        locked: Option<f64> = service.locked,
    }

    struct LevelShare(level: &analysis::LevelShare) {
        level: &'static str = memory_level(level.level),
        remote: bool = level.remote,
        share: f64 = level.share,
        mean_latency_cycles: Option<f64> = level.mean_latency,
    }

    struct LatencyBand(band: &analysis::LatencyBand) {
        least_cycles: u32 = band.least_cycles,
        below_cycles: Option<u32> = band.below_cycles,
        samples: u64 = band.samples,
        latency_share: f64 = band.latency_share,
    }

    struct SharedLine<'a>(line: &'a analysis::ContendedLine) {
        address: String = hex(line.address),
        data: &'a str = line.data,
        contended_samples: u64 = line.contended_samples,
        threads: usize = line.threads,
        mean_latency_cycles: Option<f64> = line.mean_latency,
        sharing: Option<&'a str> = sharing(line.sharing),
        users: Vec<LineUser<'a>> = list(&line.users, LineUser::new),
    }

    struct LineUser<'a>(user: &'a analysis::LineUser) {
        ..site: Site<'a> = Site::new(&user.site),
        offset: u64 = user.offset,
        kind: Option<&'a str> = user.kind.map(access_kind),
        samples: u64 = user.samples,
        contended_samples: u64 = user.contended_samples,
        threads: usize = user.threads,
    }
}

impl<'a> Access<'a> {
    pub fn traced(row: &'a AccessRow) -> Self {
        Self::new(&row.site, &row.data, &row.addresses, Some(row))
    }

    pub fn sampled(row: &'a analysis::SampledAccess) -> Self {
        Self {
            opcode: row.opcode.as_deref(),
            kind: row.kind.map(access_kind),
            source: Some(Source::Counters.key()),
            share: Some(row.share),
            served: Some(Service::new(&row.service)),
            ..Self::new(&row.site, &row.data, &row.addresses, None)
        }
    }
}
