//! Divides the cells of one cause among findings.
//!
//! They are grouped three times over: by the user's function and the innermost one together, by the innermost alone,
//! and then all that is left. Time whose stacks end before the program's code is given to no caller.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::cost::{Cost, NEARLY_ALL};
use super::piece::{Piece, wall_of};
use super::words;
use crate::Selection;
use crate::weights::heaviest;

/// A function with less of a cause's time than this gets no finding of its own.
const LEAST_NAMED_SHARE: f64 = 0.25;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Each function that has much of the cause is fixed by itself.
    Function,
    /// One change fixes it everywhere.
    Program,
}

/// The positions of the pieces in each group whose wall time and saving are enough, and those of the other pieces.
fn by_function<'a>(
    selection: &Selection<'a>,
    pieces: &[Piece<'_, 'a>],
    has_enough: impl Fn(f64, f64) -> bool,
) -> (Vec<Vec<usize>>, Vec<usize>) {
    let functions =
        |piece: &Piece<'_, 'a>| [0, 1].map(|level| Some(piece.calls(selection, level).next()?.function));
    let functions = Vec::from_iter(pieces.iter().map(functions));
    let (mut named, mut rest) = (Vec::new(), Vec::from_iter(0..pieces.len()));
    for first_level in [0, 1] {
        // Functions of one name are one, but it is quicker to go by their ids.
        let (mut by_name, mut by_id, mut groups) =
            (BTreeMap::new(), FxHashMap::default(), Vec::<Vec<_>>::new());
        for index in rest.drain(..) {
            let functions = functions[index];
            let ids = [functions[first_level].or(functions[0]), functions[1]];
            let group = *by_id.entry(ids).or_insert_with(|| {
                *by_name.entry(ids.map(|id| Some(selection.place_name(id?)))).or_insert_with(|| {
                    groups.push(Vec::new());
                    groups.len() - 1
                })
            });
            groups[group].push(index);
        }
        for members in by_name.into_values().map(|group| std::mem::take(&mut groups[group])) {
            let sum =
                |part: fn(&Piece) -> f64| members.iter().map(|index| part(&pieces[*index])).sum::<f64>();
            if has_enough(sum(|piece| piece.wall_ns), sum(|piece| piece.saved_ns)) {
                named.push(members);
            } else {
                rest.extend(members);
            }
        }
    }
    (named, rest)
}

/// A function gets a cost of its own only if that would save `least_ns`.
pub fn group<'e, 'a>(
    selection: &Selection<'a>,
    pieces: Vec<Piece<'e, 'a>>,
    scope: Scope,
    least_ns: f64,
) -> Vec<Cost<'e, 'a>> {
    let mut whole = pieces;
    let cut = Vec::from_iter(whole.extract_if(.., |piece| piece.has_no_caller(selection)));
    if wall_of(&whole) < wall_of(&cut) {
        let callers = whole.iter().filter_map(|piece| {
            Some((selection.place(&piece.calls(selection, 0).next()?.line), piece.wall_ns))
        });
        let known = heaviest(callers).map(|(place, _)| {
            format!(
                "Most of its stacks are cut short; of the others, most come from {}.",
                words::place(&place)
            )
        });
        let mut cost = Cost::new(selection, [cut, whole].concat());
        cost.notes = known.map_or(cost.notes, |note| vec![note]);
        return vec![cost];
    }
    let least_wall_ns = LEAST_NAMED_SHARE * wall_of(&whole);
    let mut costs = Vec::new();
    let mut rest = whole;
    if scope == Scope::Function {
        let has_enough = |wall_ns: f64, saved_ns: f64| wall_ns >= least_wall_ns && saved_ns >= least_ns;
        let (named, others) = by_function(selection, &rest, has_enough);
        let pick = |members: Vec<usize>| Vec::from_iter(members.into_iter().map(|index| rest[index].clone()));
        costs.extend(named.into_iter().map(|members| Cost::new(selection, pick(members))));
        rest = pick(others);
    }
    costs.extend((!rest.is_empty()).then(|| Cost::new(selection, rest)));
    let largest = costs.iter_mut().max_by(|a, b| a.wall_ns().total_cmp(&b.wall_ns()));
    if let Some(cost) = largest.filter(|cost| wall_of(&cut) > (1.0 - NEARLY_ALL) * cost.wall_ns()) {
        // A bound has to hold even if they are all its own.
        cost.saved_ns += cut.iter().map(|piece| piece.saved_ns).sum::<f64>();
        let time = words::seconds(wall_of(&cut));
        cost.notes
            .push(format!("Another {time} of this kind is left out, because its stacks are cut short."));
    }
    costs
}
