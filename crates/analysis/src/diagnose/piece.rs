//! A piece of the account, and the calls that it is under.

use whyslow_profile::Frame;

use crate::account::{Column, Row};
use crate::{Place, Selection};

/// One cell, a part of a row, or several cells that differ only in their row's own instruction.
#[derive(Clone)]
pub struct Piece<'e, 'a> {
    pub row: &'e Row<'a>,
    /// With its position in the row's table.
    pub column: Option<(usize, &'e Column)>,
    /// The instruction to blame, if it is not the row's, and the number of the stack's locations that it replaces.
    pub leaf: Option<(&'a [Frame], usize)>,
    pub wall_ns: f64,
    /// CPU time, or time spent waiting.
    pub thread_ns: f64,
    pub saved_ns: f64,
}

type Calls<'s, 'a> = Box<dyn Iterator<Item = (&'a str, Place<'a>)> + 's>;

impl<'a> Piece<'_, 'a> {
    /// Innermost first: the user's calls at level 0, and at level 1 all those outside the standard library.
    pub fn calls<'s>(&self, selection: &'s Selection<'a>, level: usize) -> Calls<'s, 'a> {
        let (leaf, replaced) = self.leaf.unzip();
        let locations =
            leaf.into_iter().chain(selection.locations(self.row.stack).skip(replaced.unwrap_or(0)));
        if level == 1 {
            return Box::new(selection.innermost_calls(locations));
        }
        // A sampled stall in the kernel has a place even if it has no caller.
        let kernel = leaf.and_then(<[Frame]>::last).filter(|frame| selection.is_kernel(frame.function));
        let calls = selection.user_calls(locations).chain(kernel.map(|frame| selection.place(frame, frame)));
        Box::new(calls.map(|place| (place.function, place)))
    }

    pub fn place_in(
        &self,
        selection: &Selection<'a>,
        level: usize,
        function: Option<&str>,
    ) -> Option<Place<'a>> {
        let function = function?;
        Some(self.calls(selection, level).find(|(name, _)| *name == function)?.1)
    }

    /// Its stack ends before it reaches any of the program's code.
    pub fn has_no_caller(&self, selection: &Selection) -> bool {
        self.row.is_cut && selection.compiled(self.row.stack).all(|function| selection.is_system(function))
    }
}

pub fn wall_of(pieces: &[Piece]) -> f64 {
    pieces.iter().map(|piece| piece.wall_ns).sum()
}
