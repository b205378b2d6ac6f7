//! Divides the cells of one cause among findings.
//!
//! They are grouped three times over: by the user's function and the innermost one together, by the innermost alone,
//! and then all that is left. Time whose stacks end before the program's code is given to no caller.

use std::collections::BTreeMap;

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

/// A function gets a cost of its own only if that would save `least_ns`.
pub fn group<'e, 'a>(
    selection: &Selection<'a>,
    pieces: Vec<Piece<'e, 'a>>,
    scope: Scope,
    least_ns: f64,
) -> Vec<Cost<'e, 'a>> {
    let (cut, whole): (Vec<_>, Vec<_>) = pieces.into_iter().partition(|piece| piece.has_no_caller(selection));
    if wall_of(&whole) < wall_of(&cut) {
        let callers =
            whole.iter().filter_map(|piece| Some((piece.calls(selection, 0).next()?.1, piece.wall_ns)));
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
    let functions = |piece: &Piece<'e, 'a>| [0, 1].map(|level| Some(piece.calls(selection, level).next()?.0));
    let mut rest: Vec<_> = whole.into_iter().map(|piece| (functions(&piece), piece)).collect();
    let mut costs = Vec::new();
    for first_level in [0, 1].into_iter().filter(|_| scope == Scope::Function) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (functions, piece) in rest.drain(..) {
            groups
                .entry((functions[first_level].or(functions[0]), functions[1]))
                .or_default()
                .push((functions, piece));
        }
        for members in groups.into_values() {
            let sum = |part: fn(&Piece) -> f64| members.iter().map(|(_, piece)| part(piece)).sum::<f64>();
            if sum(|piece| piece.wall_ns) >= least_wall_ns && sum(|piece| piece.saved_ns) >= least_ns {
                costs.push(Cost::new(selection, members.into_iter().map(|(_, piece)| piece).collect()));
            } else {
                rest.extend(members);
            }
        }
    }
    costs.extend(
        (!rest.is_empty()).then(|| Cost::new(selection, rest.into_iter().map(|(_, piece)| piece).collect())),
    );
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
