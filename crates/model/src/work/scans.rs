//! Adds up how a unit's long visits go over memory.

use std::ops::Range;

use whyslow_profile::Scans;

use super::nest::Totals;

/// A visit that is this many times shorter than the others is of another kind.
const MINOR: u64 = 16;

/// The steps that `lines.rs` compares a line's latest access with.
pub struct History {
    /// When the first visit began.
    pub first_start: u32,
    pub latest: Range<u32>,
    latest_instructions: u64,
}

impl Default for History {
    fn default() -> Self {
        Self { first_start: u32::MAX, latest: u32::MAX..u32::MAX, latest_instructions: 0 }
    }
}

impl History {
    /// `lines` are as `Scans` has them: all, kept, new and rewritten. A visit that is not whole has none.
    pub fn count(&mut self, start: &Totals, end: &Totals, lines: Option<[u64; 4]>, scans: &mut Scans) {
        let instructions = end.instructions - start.instructions;
        if MINOR * instructions * scans.visits < scans.instructions {
            return;
        }
        self.latest = start.steps..end.steps;
        let Some(lines) = lines else { return };
        if instructions * scans.visits > MINOR * scans.instructions {
            *scans = Scans::default();
        }
        let before = std::mem::replace(&mut self.latest_instructions, instructions);
        scans.rises += u64::from(scans.visits > 0 && instructions > before);
        scans.falls += u64::from(scans.visits > 0 && instructions < before);
        scans.visits += 1;
        scans.instructions += instructions;
        scans.instruction_squares += (instructions as f64).powi(2);
        scans.line_squares += (lines[0] as f64).powi(2);
        // All operands are new to the first visit.
        if scans.visits > 1 {
            scans.products += end.products - start.products;
            scans.old_products += end.old_products - start.old_products;
        }
        scans.loaded_bytes += end.loaded_bytes - start.loaded_bytes;
        scans.stored_bytes += end.stored_bytes - start.stored_bytes;
        scans.updated_lines += end.updated_lines - start.updated_lines;
        let sums =
            [&mut scans.lines, &mut scans.kept_lines, &mut scans.new_lines, &mut scans.rewritten_lines];
        sums.into_iter().zip(lines).for_each(|(sum, lines)| *sum += lines);
    }
}
