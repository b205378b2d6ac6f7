//! What the timeline draws besides samples: the monitor's series, and the instances of regions.

use serde_json::{Value as Json, json};
use whyslow_analysis::{Point, RegionRow, Selection, Series};

use super::payload::Payload;
use crate::json::system::unit;

const MOST_POINTS: usize = 600;
const MOST_REGIONS: usize = 24;

pub(super) fn series(all: &[Series], payload: &mut Payload) -> Json {
    let pack = |series: &Series| {
        let groups = series.points.chunks(series.points.len().div_ceil(MOST_POINTS).max(1));
        json!({
            "key": series.key, "title": series.title, "isOfProgram": series.is_of_program, "unit": unit(series.unit),
            "mean": series.mean(), "points": payload.json(groups.map(merged).collect()),
        })
    };
    all.iter().map(pack).collect()
}

fn merged(points: &[Point]) -> Json {
    let length = |point: &Point| point.end_ns.saturating_sub(point.start_ns) as f64;
    let sum: f64 = points.iter().map(|point| point.value * length(point)).sum();
    let mean = sum / points.iter().map(length).sum::<f64>().max(1.0);
    json!([points[0].start_ns, points[points.len() - 1].end_ns, mean])
}

/// In the order of `regions`.
pub(super) fn instances(selection: &Selection, regions: &[RegionRow], payload: &mut Payload) -> Json {
    let pack = |row: &RegionRow| {
        let mut instances =
            Vec::from_iter(selection.instances().filter(|instance| instance.region == row.id));
        instances.sort_unstable_by_key(|instance| instance.start_ns);
        let steps = instances
            .iter()
            .scan(0, |before, next| Some(next.start_ns - std::mem::replace(before, next.start_ns)));
        json!({
            "count": instances.len(), "start": payload.numbers(steps),
            "length": payload.numbers(instances.iter().map(|instance| instance.length_ns)),
            "tid": payload.numbers(instances.iter().map(|instance| instance.tid.unsigned_abs().into())),
        })
    };
    regions.iter().take(MOST_REGIONS).map(pack).collect()
}
