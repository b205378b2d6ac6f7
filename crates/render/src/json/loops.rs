//! The hot loops' verdicts, and the roofline.

use whyslow_analysis as analysis;

use super::places::Site;
use crate::views::list;

views! {
    struct LoopVerdict<'a>(found: &'a analysis::HotLoop, user_ns: f64) {
        ..site: Site<'a> = Site::new(&found.site),
        user_share: f64 = found.breakdown.total_ns() / user_ns.max(1.0),
        trips: f64 = found.trips,
        vector_bits: u32 = found.vector_bits,
        verdict: &'a str = found.vectorizing.verdict,
        independent: Option<bool> = found.vectorizing.is_independent,
        reason: &'a str = &found.vectorizing.reason,
        advice: Option<&'a str> = found.vectorizing.advice.as_deref(),
        roofline: Option<RoofPoint> = found.roof.map(RoofPoint::new),
    }

    struct RoofPoint(point: analysis::RoofPoint) {
        floating_point: bool = point.is_float,
        operations_per_byte: Option<f64> = point.operations_per_byte,
        operations_per_s: f64 = point.operations_per_s,
        roof: &'static str = point.roof,
        roof_per_s: f64 = point.roof_per_s,
    }

    struct Roofline(roofline: &analysis::Roofline) {
        operations: Vec<Roof> = list(&roofline.operations, Roof::new),
        bytes: Vec<Roof> = list(&roofline.bytes, Roof::new),
    }

    struct Roof((name, per_s): &(&'static str, f64)) {
        name: &'static str = name,
        per_s: f64 = *per_s,
    }
}
