//! The machine code that a cost's time passes in. Where the user's line is a call, that is another function's.

use super::cost::Cost;
use crate::Selection;
use crate::weights::{fraction, heaviest};

/// With less of a cost in one function, that function does not stand for it.
const LEAST_SHARE: f64 = 0.2;

#[derive(Clone, Debug, PartialEq)]
pub struct RunningCode<'a> {
    /// As it was compiled.
    pub function: &'a str,
    pub module: &'a str,
    /// Of the instruction that the core waits for most, if the cost is a stall.
    pub address: Option<u64>,
    /// Of the cost.
    pub share: f64,
}

/// `None` for time in the kernel or waiting.
pub(super) fn running_code<'a>(selection: &Selection<'a>, cost: &Cost) -> Option<RunningCode<'a>> {
    let in_user_code = || cost.pieces().iter().filter(|piece| piece.row.is_user());
    let (function, _) =
        heaviest(in_user_code().filter_map(|piece| Some((piece.row.function?, piece.wall_ns))))?;
    let inside = || in_user_code().filter(|piece| piece.row.function == Some(function));
    let stalls = inside().filter_map(|piece| Some((piece.column?.1.instruction?, piece.wall_ns)));
    let instruction = heaviest(stalls.filter(|(location, _)| selection.function_at(*location) == function));
    let share = fraction(inside().map(|piece| piece.wall_ns).sum(), cost.wall_ns());
    (share >= LEAST_SHARE).then(|| RunningCode {
        function: &selection.function(function).name,
        module: selection.module_name(function),
        address: instruction.map(|(location, _)| selection.profile.locations[location as usize].address),
        share,
    })
}
