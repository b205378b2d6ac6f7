//! Some cells of the account, and the place that they have in common.
//!
//! A cost is placed at the deepest functions that nearly all of its stacks go through, and keeps only the cells that do.
//! So a finding never has more time than the function that it names.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, LocationId};

use super::piece::{Piece, Search, wall_of};
use super::words;
use crate::account::{Column, Row};
use crate::places::Call;
use crate::weights::{fraction, heaviest, sums, unordered_sums};
use crate::{Place, Selection, Source};

/// A caller with this much of a cost is the one that it has in common.
pub const NEARLY_ALL: f64 = 0.85;
/// The callers of so many of the heaviest stacks are tried.
const TRIED_STACKS: usize = 4;
/// At least so many of a cost's pieces come first and in order of weight.
const SORTED_PIECES: usize = 4096;

pub struct Cost<'e, 'a> {
    pieces: Vec<Piece<'e, 'a>>,
    /// Their sum, which rules ask for at every piece.
    wall_ns: f64,
    /// The user's function, and the innermost one as it was compiled.
    functions: [Option<&'a str>; 2],
    /// For each piece, its line in each of those.
    lines: Vec<[Option<Frame>; 2]>,
    place: Option<Place<'a>>,
    innermost: Option<Place<'a>>,
    is_spread: bool,
    /// What there is to say about where it is.
    pub notes: Vec<String>,
    /// The wall time that a fix would save. It starts as what lifting the cells' limits would.
    pub saved_ns: f64,
}

/// What `Cost::saved_ns` means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gain {
    /// The time that the core would save without one limit.
    Stall,
    /// The time of work that a fix replaces with something cheaper.
    Work,
    /// The same for this input, and more for a larger one.
    Grows,
    Unknown,
}

/// What a rule returns.
pub struct Draft<'e, 'a> {
    pub cost: Cost<'e, 'a>,
    pub gain: Gain,
    /// Goes on from the function's name: "waits for loads that…".
    pub what: String,
    pub evidence: Vec<String>,
    pub advice: String,
    /// Where a lock is held while others wait.
    pub holder: Option<Place<'a>>,
}

/// The lighter ones stay in the order of their stacks, in which each pass over them finds those in the cache.
fn heaviest_to_front<'e, 'a>(mut pieces: Vec<Piece<'e, 'a>>) -> Vec<Piece<'e, 'a>> {
    let mut weights = Vec::from_iter(pieces.iter().map(|piece| piece.wall_ns));
    let least_ns = match weights.len().checked_sub(SORTED_PIECES) {
        Some(lighter) => *weights.select_nth_unstable_by(lighter, f64::total_cmp).1,
        None => f64::MIN,
    };
    let mut front = Vec::from_iter(pieces.extract_if(.., |piece| piece.wall_ns >= least_ns));
    front.sort_by(|a, b| b.wall_ns.total_cmp(&a.wall_ns));
    pieces.splice(..0, front);
    pieces
}

/// The deepest function that nearly all of the pieces are under. They come heaviest first.
fn shared_function<'a>(selection: &Selection<'a>, pieces: &[Piece<'_, 'a>], level: usize) -> Option<&'a str> {
    let spare_ns = (1.0 - NEARLY_ALL) * wall_of(pieces);
    // One pass tries as many as a word has bits.
    let first_shared = |tried: &[&'a str]| {
        let mut bits = FxHashMap::default();
        let mut search = Search::new(selection, level, |Call { function, .. }| {
            *bits.entry(function).or_insert_with(|| {
                tried
                    .iter()
                    .position(|name| *name == selection.place_name(function))
                    .map_or(0u64, |bit| 1 << bit)
            })
        });
        let (mut shared, mut outside_ns) = (u64::MAX >> (64 - tried.len()), [0.0; 64]);
        for piece in pieces {
            let mut outside = shared & !search.run(piece);
            while outside != 0 {
                let bit = outside.trailing_zeros() as usize;
                outside_ns[bit] += piece.wall_ns;
                shared &= !(u64::from(outside_ns[bit] > spare_ns) << bit);
                outside &= outside - 1;
            }
            if shared == 0 {
                return None;
            }
        }
        Some(tried[shared.trailing_zeros() as usize])
    };
    let mut seen = BTreeSet::new();
    let callers = pieces.iter().take(TRIED_STACKS).flat_map(|piece| piece.calls(selection, level));
    let functions = callers.map(|call| selection.place_name(call.function));
    Vec::from_iter(functions.filter(|function| seen.insert(*function))).chunks(64).find_map(first_shared)
}

/// For each piece, the line of its first call that is in `function`.
fn lines_in<'a>(
    selection: &Selection<'a>,
    pieces: &[Piece<'_, 'a>],
    level: usize,
    function: &str,
) -> Vec<Option<Frame>> {
    let line = |call: Call| (selection.place_name(call.function) == function).then_some(call.line);
    let mut search = Search::new(selection, level, line);
    pieces.iter().map(|piece| search.run(piece)).collect()
}

fn places<'a>(selection: &Selection<'a>, lines: [Option<Frame>; 2]) -> [Option<Place<'a>>; 2] {
    lines.map(|line| Some(selection.place(&line?)))
}

impl<'e, 'a> Cost<'e, 'a> {
    pub(super) fn new(selection: &Selection<'a>, pieces: Vec<Piece<'e, 'a>>) -> Self {
        let mut pieces = heaviest_to_front(pieces);
        let mut lines = vec![[None; 2]; pieces.len()];
        let functions = [0, 1].map(|level| {
            let function = shared_function(selection, &pieces, level)?;
            let found = lines_in(selection, &pieces, level, function);
            lines.iter_mut().zip(&found).for_each(|(lines, line)| lines[level] = *line);
            lines.retain(|lines| lines[level].is_some());
            let mut found = found.into_iter();
            pieces.retain(|_| found.next().flatten().is_some());
            Some(function)
        });
        let saved_ns = pieces.iter().map(|piece| piece.saved_ns).sum();
        let mut cost = Cost {
            wall_ns: wall_of(&pieces),
            pieces,
            functions,
            lines,
            place: None,
            innermost: None,
            is_spread: false,
            notes: Vec::new(),
            saved_ns,
        };
        cost.point_at(selection, |_| true);
        cost.notes.extend(cost.spread(selection));
        cost.is_spread = !cost.notes.is_empty();
        cost
    }

    /// Takes in pieces that go with it, wherever they are. Its place stays.
    pub(super) fn join(&mut self, pieces: Vec<Piece<'e, 'a>>) {
        self.saved_ns += pieces.iter().map(|piece| piece.saved_ns).sum::<f64>();
        self.pieces.extend(pieces);
        self.wall_ns = wall_of(&self.pieces);
        self.lines.resize(self.pieces.len(), [None; 2]);
    }

    /// Names the largest part of a cost that no one function has.
    fn spread(&self, selection: &Selection<'a>) -> Option<String> {
        let note = |(level, verb): (usize, &str)| {
            let calls = unordered_sums(
                self.pieces
                    .iter()
                    .filter_map(|piece| Some((piece.calls(selection, level).next()?, piece.wall_ns))),
            );
            let parts =
                Vec::from_iter(calls.iter().map(|(call, ns)| {
                    ((selection.place_name(call.function), selection.place(&call.line)), *ns)
                }));
            let functions = sums(parts.iter().map(|((function, _), ns)| (*function, *ns)));
            let count = functions.len();
            let (function, share) = heaviest(functions).filter(|(_, share)| *share < NEARLY_ALL)?;
            let (place, _) = heaviest(
                parts.iter().filter(|((name, _), _)| *name == function).map(|((_, place), ns)| (place, *ns)),
            )?;
            Some(format!(
                "The cost {verb} {count} functions; the largest part, {}, is from {}.",
                words::percent(share),
                words::place(place)
            ))
        };
        [(1, "is spread over"), (0, "comes through")].into_iter().find_map(note)
    }

    /// Takes its lines from the pieces that are wanted, if it has any. The user's line is the one that leads to the
    /// innermost.
    pub fn point_at(&mut self, selection: &Selection<'a>, is_wanted: impl Fn(&Piece<'e, 'a>) -> bool) {
        let wanted = self.pieces.iter().zip(&self.lines).filter(|(piece, _)| is_wanted(piece));
        let lines = unordered_sums(wanted.map(|(piece, lines)| (*lines, piece.wall_ns)));
        let lines = unordered_sums(lines.into_iter().map(|(lines, ns)| (places(selection, lines), ns)));
        let Some((innermost, _)) = heaviest(lines.iter().map(|([_, innermost], ns)| (innermost, *ns))) else {
            return;
        };
        let leading = lines.iter().filter(|([_, other], _)| other == innermost);
        self.place =
            heaviest(leading.map(|([place, _], ns)| (place, *ns))).and_then(|(place, _)| place.clone());
        self.innermost = innermost.clone();
    }

    /// Takes its lines from an instruction, if that is in one of its functions.
    pub fn point_at_instruction(&mut self, selection: &Selection<'a>, location: LocationId) {
        let is_there = |piece: &&Piece| {
            piece.row.is_user() && piece.row.function == Some(selection.function_at(location))
        };
        let leaf = Some((&selection.profile.frames[location as usize][..], 1));
        let Some(piece) = self.pieces.iter().find(is_there).map(|piece| Piece { leaf, ..*piece }) else {
            return;
        };
        let lines = [0, 1]
            .map(|level| lines_in(selection, std::slice::from_ref(&piece), level, self.functions[level]?)[0]);
        if let [place @ Some(_), innermost] = places(selection, lines) {
            (self.place, self.innermost) = (place, innermost.or(self.innermost.take()));
        }
    }

    /// The share of it that is in the function which its innermost line is written in.
    pub fn innermost_share(&self, selection: &Selection<'a>) -> f64 {
        let function = self.innermost.as_ref().map(|place| place.function);
        let there = self
            .pieces
            .iter()
            .zip(&self.lines)
            .filter(|(_, [_, line])| line.map(|line| selection.place_name(line.function)) == function);
        fraction(there.map(|(piece, _)| piece.wall_ns).sum(), self.wall_ns())
    }

    /// Where its innermost line's function was inlined. The line to change may well be that one.
    pub fn inlined_at(&self, selection: &Selection<'a>) -> Option<Place<'a>> {
        let line = self.innermost.as_ref()?;
        let call = |piece: &Piece<'e, 'a>| {
            let frames =
                piece.leaf.map(|(frames, _)| frames).or(selection.locations(piece.row.stack).next())?;
            let outer = frames
                .iter()
                .filter(|frame| !selection.is_standard(frame))
                .map(|frame| selection.place(frame));
            Some((outer.skip_while(|place| place != line).nth(1)?, piece.wall_ns))
        };
        let (call, _) = heaviest(self.pieces.iter().filter_map(call))?;
        (self.place.as_ref().is_none_or(|place| place.position != call.position)).then_some(call)
    }

    /// The user's place, and the innermost.
    pub fn places(&self) -> (Option<&Place<'a>>, Option<&Place<'a>>) {
        (self.place.as_ref(), self.innermost.as_ref())
    }

    pub fn is_spread(&self) -> bool {
        self.is_spread
    }

    pub fn pieces(&self) -> &[Piece<'e, 'a>] {
        &self.pieces
    }

    pub fn wall_ns(&self) -> f64 {
        self.wall_ns
    }

    /// The threads' time in the rows that are wanted.
    pub fn thread_ns(&self, is_wanted: impl Fn(&Row<'a>) -> bool) -> f64 {
        self.pieces.iter().filter(|piece| is_wanted(piece.row)).map(|piece| piece.thread_ns).sum()
    }

    /// Its share in the columns that are wanted.
    pub fn share_in(&self, is_wanted: impl Fn(&Column) -> bool) -> f64 {
        fraction(
            self.columns().filter(|(column, _)| is_wanted(column)).map(|(_, ns)| ns).sum(),
            self.wall_ns(),
        )
    }

    pub fn columns(&self) -> impl Iterator<Item = (&'e Column, f64)> {
        self.pieces.iter().filter_map(|piece| Some((piece.column?.1, piece.wall_ns)))
    }

    pub fn instructions(&self) -> BTreeSet<LocationId> {
        self.columns().filter_map(|(column, _)| column.instruction).collect()
    }

    pub fn source(&self) -> Source {
        let of = |column: &Column| {
            if column.is_replayed && column.source == Source::Model { Source::Replay } else { column.source }
        };
        let sources = self
            .pieces
            .iter()
            .map(|piece| (piece.column.map_or(Source::Timer, |(_, column)| of(column)), piece.wall_ns));
        heaviest(sources).map_or(Source::Timer, |(source, _)| source)
    }

    pub fn explain(
        self,
        gain: Gain,
        what: impl Into<String>,
        evidence: impl IntoIterator<Item = impl Into<Option<String>>>,
        advice: impl Into<String>,
    ) -> Draft<'e, 'a> {
        let evidence = evidence.into_iter().filter_map(Into::into).collect();
        Draft { cost: self, gain, what: what.into(), evidence, advice: advice.into(), holder: None }
    }
}
