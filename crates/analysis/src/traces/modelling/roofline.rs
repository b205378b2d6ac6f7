//! A loop's place under the machine's roofline: its operations for each byte, and for each second.

use whyslow_profile::{Location, Machine};

use crate::traces::Traces;
use crate::{Breakdown, Node};

const LEVELS: [(&str, Node); 4] =
    [("L1", Node::L1), ("L2", Node::L2), ("L3", Node::L3), ("DRAM", Node::Dram)];
/// A loop that waits this much for a level of memory is judged by that level's bandwidth.
const NOTABLE_WAIT: f64 = 0.1;
const FLOAT: &str = "vector float";
const DOUBLE: &str = "vector double";
const INTEGER: &str = "vector integer";

/// Of one core, for each second.
#[derive(Clone, Debug, PartialEq)]
pub struct Roofline {
    pub operations: Vec<(&'static str, f64)>,
    pub bytes: Vec<(&'static str, f64)>,
}

/// What one iteration does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Arithmetic {
    flops: f64,
    double_flops: f64,
    /// In 32-bit lanes, for a vector.
    integer_operations: f64,
    bytes: f64,
    pub vector_bits: u32,
    /// The share of its instructions that compute on vectors.
    pub vector_share: f64,
    pub takes_roots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoofPoint {
    /// Its operations are floating-point ones. Otherwise they are all its integer arithmetic.
    pub is_float: bool,
    /// `None` if it touches no memory.
    pub operations_per_byte: Option<f64>,
    pub operations_per_s: f64,
    /// The lowest roof above it, and its height there.
    pub roof: &'static str,
    pub roof_per_s: f64,
}

impl Arithmetic {
    /// Of the traced code that `is_inside`, scaled to an iteration of so many `instructions`.
    pub(super) fn of(traces: &Traces, instructions: f64, is_inside: impl Fn(Location) -> bool) -> Self {
        let profile = traces.selection.profile;
        let (mut sums, mut executed, mut widest) = (Self::default(), 0.0, (0.0, 0));
        for count in traces.each_burst().flat_map(|(_, burst)| &burst.blocks) {
            let block = &profile.blocks[count.block as usize];
            if !is_inside(profile.locations[block.location as usize]) {
                continue;
            }
            let times = count.executions as f64;
            sums.bytes += count.bytes_loaded as f64 + count.bytes_stored as f64;
            for operation in block.operations.iter().map(|id| &profile.operations[*id as usize]) {
                let flops = times * f64::from(operation.flops);
                let is_integer = operation.kind.starts_with("integer") || operation.kind == "vector";
                // Scalar code clears and negates with vector logic.
                let is_logic =
                    ["xor", "and", "orp", "unpck"].iter().any(|part| operation.opcode.contains(part));
                executed += times;
                sums.flops += flops;
                sums.double_flops += if operation.opcode.ends_with('d') { flops } else { 0.0 };
                sums.integer_operations +=
                    if is_integer { times * f64::from((operation.vector_bits / 32).max(1)) } else { 0.0 };
                sums.takes_roots |= operation.opcode.contains("sqrts");
                if operation.vector_bits > 0 && (flops > 0.0 || is_integer) {
                    sums.vector_share += times;
                    widest = if is_logic {
                        widest
                    } else {
                        (widest.0 + times, widest.1.max(operation.vector_bits))
                    };
                }
            }
        }
        let (scale, executed) = (instructions / executed.max(1.0), executed.max(1.0));
        Self {
            flops: scale * sums.flops,
            double_flops: scale * sums.double_flops,
            integer_operations: scale * sums.integer_operations,
            bytes: scale * sums.bytes,
            vector_bits: if widest.0 >= executed / 20.0 { widest.1 } else { 0 },
            vector_share: sums.vector_share / executed,
            ..sums
        }
    }
}

impl Roofline {
    pub(super) fn new(machine: &Machine, clock_hz: f64) -> Option<Self> {
        let roofs = machine.roofs.as_ref()?;
        let per_s = |(name, per_cycle): (&'static str, f32)| (name, f64::from(per_cycle) * clock_hz);
        let operations = [
            (INTEGER, roofs.vector_integer_operations),
            (FLOAT, roofs.vector_flops),
            (DOUBLE, roofs.vector_flops / 2.0),
            ("scalar float", roofs.scalar_flops),
        ];
        let bytes = LEVELS.iter().map(|(name, _)| *name).zip(roofs.bytes.iter().copied());
        Some(Self { operations: operations.map(per_s).into(), bytes: bytes.map(per_s).collect() })
    }

    /// `None` for a loop whose iterations were not counted.
    pub(super) fn place(
        &self,
        each: Arithmetic,
        iterations: f64,
        breakdown: &Breakdown,
    ) -> Option<RoofPoint> {
        let Arithmetic { flops, double_flops, integer_operations, bytes, .. } = each;
        let (operations, kind) = match flops {
            0.0 => (integer_operations, INTEGER),
            _ => (flops, if 2.0 * double_flops > flops { DOUBLE } else { FLOAT }),
        };
        let per_s =
            Some(operations * iterations * 1e9 / breakdown.total_ns()).filter(|rate| rate.is_normal())?;
        let per_byte = Some(operations / bytes).filter(|intensity| intensity.is_finite());
        let level = LEVELS.iter().rposition(|(_, node)| breakdown.share(*node) >= NOTABLE_WAIT).unwrap_or(0);
        // Not all of a loop's bytes come from that level, and one that is above its roof is held to the next.
        let roofs =
            self.bytes.iter().take(level + 1).filter_map(|(name, bytes)| Some((*name, bytes * per_byte?)));
        let memory = roofs.clone().rev().find(|(_, roof)| *roof >= per_s).or(roofs.clone().next());
        let peak = self.operations.iter().copied().find(|(name, _)| *name == kind);
        let (roof, roof_per_s) = peak.into_iter().chain(memory).min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(RoofPoint {
            is_float: flops > 0.0,
            operations_per_byte: per_byte,
            operations_per_s: per_s,
            roof,
            roof_per_s,
        })
    }
}
