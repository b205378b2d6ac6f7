//! A piece of the account, and the calls that it is under.

use rustc_hash::FxHashMap;
use whyslow_profile::{EMPTY_STACK, Frame, StackId};

use crate::Selection;
use crate::account::{Column, Row};
use crate::places::{Call, Calls};
use crate::stacks::Path;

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

/// Joins what `value` says of each of a piece's calls. Pieces share their callers, so it remembers those.
pub struct Search<'s, 'a, T, F> {
    selection: &'s Selection<'a>,
    level: usize,
    value: F,
    /// By stack, and by `Calls::has_lines`.
    known: FxHashMap<(StackId, bool), T>,
    unknown: Vec<(StackId, T)>,
}

/// What a search finds.
pub trait Found: Copy + Default {
    /// `outer` is of calls that are further out.
    fn join(self, outer: Self) -> Self;
    /// No call further out can change it.
    fn is_final(self) -> bool;
}

/// The innermost.
impl Found for Option<Frame> {
    fn join(self, outer: Self) -> Self {
        self.or(outer)
    }

    fn is_final(self) -> bool {
        self.is_some()
    }
}

/// A set of bits.
impl Found for u64 {
    fn join(self, outer: Self) -> Self {
        self | outer
    }

    fn is_final(self) -> bool {
        false
    }
}

fn call_at(selection: &Selection, level: usize, frames: &[Frame], has_lines: bool) -> Option<Call> {
    if level == 0 {
        selection.user_call(frames, has_lines)
    } else {
        selection.innermost_call(frames, has_lines)
    }
}

impl<'s, 'a, T: Found, F: FnMut(Call) -> T> Search<'s, 'a, T, F> {
    pub fn new(selection: &'s Selection<'a>, level: usize, value: F) -> Self {
        Self { selection, level, value, known: FxHashMap::default(), unknown: Vec::new() }
    }

    pub fn run(&mut self, piece: &Piece<'_, 'a>) -> T {
        let Self { selection, level, ref mut value, ref mut known, ref mut unknown } = *self;
        let Calls { first, mut path, has_lines } = piece.start_of_calls(selection, level);
        let mut value = |call: Option<Call>| call.map(&mut *value).unwrap_or_default();
        let next_call = |path: &mut Path| call_at(selection, level, path.next()?, has_lines);
        // Few pieces have the same innermost location, so that one is not worth remembering.
        let inner = value(first).join(value(next_call(&mut path)));
        let (mut outer, mut is_final) = (T::default(), inner.is_final());
        while !is_final && path.stack != EMPTY_STACK {
            let stack = path.stack;
            if let Some(known) = known.get(&(stack, has_lines)) {
                outer = *known;
                break;
            }
            let found = value(next_call(&mut path));
            unknown.push((stack, found));
            is_final = found.is_final();
        }
        for (stack, found) in unknown.drain(..).rev() {
            outer = found.join(outer);
            known.insert((stack, has_lines), outer);
        }
        inner.join(outer).join(value(piece.call_in_kernel(selection, level)))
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
