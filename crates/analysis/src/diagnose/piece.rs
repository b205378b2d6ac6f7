//! A piece of the account, and the calls that it is under.

use rustc_hash::FxHashMap;
use whyslow_profile::{EMPTY_STACK, Frame, StackId};

use crate::Selection;
use crate::account::{Column, Row};
use crate::places::{Call, Calls};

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

/// Finds the line in one function that pieces are under. They share their callers, so it remembers those.
pub struct Search<'s, 'a> {
    selection: &'s Selection<'a>,
    level: usize,
    function: &'a str,
    /// By stack, and by `Calls::has_lines`.
    known: FxHashMap<(StackId, bool), Option<Frame>>,
    unknown: Vec<StackId>,
}

fn call_at(selection: &Selection, level: usize, frames: &[Frame], has_lines: bool) -> Option<Call> {
    if level == 0 {
        selection.user_call(frames, has_lines)
    } else {
        selection.innermost_call(frames, has_lines)
    }
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(selection: &'s Selection<'a>, level: usize, function: &'a str) -> Self {
        Self { selection, level, function, known: FxHashMap::default(), unknown: Vec::new() }
    }

    /// That of the first of the piece's calls that is in the function.
    pub fn line(&mut self, piece: &Piece<'_, 'a>) -> Option<Frame> {
        let Self { selection, level, function, .. } = *self;
        let line_of = |call: Option<Call>| {
            Some(call.filter(|call| selection.place_name(call.function) == function)?.line)
        };
        let Calls { first, mut path, has_lines } = piece.start_of_calls(selection, level);
        let line_at = |frames: &[Frame]| line_of(call_at(selection, level, frames, has_lines));
        // Few pieces have the same innermost location, so that one is not worth remembering.
        let mut line = line_of(first).or_else(|| line_at(path.next()?));
        while line.is_none() && path.stack != EMPTY_STACK {
            if let Some(known) = self.known.get(&(path.stack, has_lines)) {
                line = *known;
                break;
            }
            self.unknown.push(path.stack);
            line = path.next().and_then(line_at);
        }
        self.known.extend(self.unknown.drain(..).map(|stack| ((stack, has_lines), line)));
        line.or_else(|| line_of(piece.call_in_kernel(selection, level)))
    }
}

impl<'a> Piece<'_, 'a> {
    /// Innermost first: the user's calls at level 0, and at level 1 all those outside the standard library.
    pub fn calls(&self, selection: &Selection<'a>, level: usize) -> impl Iterator<Item = Call> {
        let Calls { first, path, has_lines } = self.start_of_calls(selection, level);
        let last = std::iter::once_with(move || self.call_in_kernel(selection, level)).flatten();
        first
            .into_iter()
            .chain(path.filter_map(move |frames| call_at(selection, level, frames, has_lines)))
            .chain(last)
    }

    fn start_of_calls(&self, selection: &Selection<'a>, level: usize) -> Calls<'a> {
        let mut path = selection.locations(self.row.stack);
        if let Some((frames, replaced)) = self.leaf {
            path.by_ref().take(replaced).for_each(drop);
            path.leaf = Some(frames);
        }
        if level == 0 { selection.user_calls(path) } else { selection.innermost_calls(path) }
    }

    /// A sampled stall in the kernel has a place even if it has no caller.
    fn call_in_kernel(&self, selection: &Selection, level: usize) -> Option<Call> {
        let frame = self.leaf?.0.last().filter(|frame| level == 0 && selection.is_kernel(frame.function))?;
        Some(Call::in_function(frame, frame))
    }

    /// Its stack ends before it reaches any of the program's code.
    pub fn has_no_caller(&self, selection: &Selection) -> bool {
        self.row.is_cut && selection.compiled(self.row.stack).all(|function| selection.is_system(function))
    }
}

pub fn wall_of(pieces: &[Piece]) -> f64 {
    pieces.iter().map(|piece| piece.wall_ns).sum()
}
