//! What the timeline draws besides samples: the monitor's series, and the instances of regions.

use std::mem::replace;

use serde_json::{Value as Json, json};
use whyslow_analysis::{self as analysis, Point, RegionRow, Selection};
use whyslow_profile::RegionInstance;

use super::payload::{Payload, Section};
use crate::json::system::unit;

const MOST_POINTS: usize = 600;
const MOST_REGIONS: usize = 24;

views! {
    /// One of the kernel's counters over time.
    #[serde(rename_all = "camelCase")]
    struct Series<'a>(series: &'a analysis::Series, payload: &mut Payload) {
        let groups = series.points.chunks(series.points.len().div_ceil(MOST_POINTS).max(1));
        key: &'a str = &series.key,
        title: &'a str = &series.title,
        is_of_program: bool = series.is_of_program,
        unit: &'a str = unit(series.unit),
        mean: f64 = series.mean(),
        points: Section = payload.json(groups.map(merged).collect()),
    }

    /// Each start is from the one before.
    struct StoredInstances(all: &[&RegionInstance], payload: &mut Payload) {
        let steps = all.iter().scan(0, |before, next| Some(next.start_ns - replace(before, next.start_ns)));
        count: usize = all.len(),
        start: Section = payload.numbers(steps),
        length: Section = payload.numbers(all.iter().map(|instance| instance.length_ns)),
        tid: Section = payload.numbers(all.iter().map(|instance| instance.tid.unsigned_abs().into())),
    }
}

fn merged(points: &[Point]) -> Json {
    let length = |point: &Point| point.end_ns.saturating_sub(point.start_ns) as f64;
    let sum: f64 = points.iter().map(|point| point.value * length(point)).sum();
    let mean = sum / points.iter().map(length).sum::<f64>().max(1.0);
    json!([points[0].start_ns, points[points.len() - 1].end_ns, mean])
}

/// In the order of `regions`.
pub(super) fn instances(
    selection: &Selection,
    regions: &[RegionRow],
    payload: &mut Payload,
) -> Vec<StoredInstances> {
    let pack = |row: &RegionRow| {
        let mut instances =
            Vec::from_iter(selection.instances().filter(|instance| instance.region == row.id));
        instances.sort_unstable_by_key(|instance| instance.start_ns);
        StoredInstances::new(&instances, payload)
    };
    regions.iter().take(MOST_REGIONS).map(pack).collect()
}
