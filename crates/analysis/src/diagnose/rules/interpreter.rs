//! A script's time goes to its language's runtime. Why the runtime's own code stalls is nothing that its author can change.

use crate::account::Row;
use crate::diagnose::cost::NEARLY_ALL;
use crate::diagnose::piece::Piece;
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::weights::heaviest;

/// A function and those that it calls, as a loop does its body, are one thing to rewrite. The top of a script calls everything.
fn join_nested<'e, 'a>(evidence: &Evidence<'e, 'a>, mut costs: Vec<Cost<'e, 'a>>) -> Vec<Cost<'e, 'a>> {
    let selection = evidence.selection;
    let is_under = |inner: &Cost, outer: &Cost| {
        let is_between = |piece: &&Piece| {
            let callers = Vec::from_iter(
                selection
                    .own_frames(selection.locations(piece.row.stack))
                    .map(|frame| selection.place(frame)),
            );
            callers.split_last().is_some_and(|(_, callers)| {
                callers.iter().skip(1).any(|caller| Some(caller) == outer.places().0)
            })
        };
        inner.pieces().iter().filter(is_between).map(|piece| piece.wall_ns).sum::<f64>()
            > NEARLY_ALL * inner.wall_ns()
    };
    while let Some((inner, outer)) = (0..costs.len())
        .flat_map(|a| (0..costs.len()).map(move |b| (a, b)))
        .find(|(a, b)| a != b && is_under(&costs[*a], &costs[*b]))
    {
        let (pieces, place) = (costs[inner].pieces().to_vec(), costs[inner].places().0.map(words::place));
        costs[outer]
            .notes
            .extend(place.map(|place| format!("Much of it is in {place}, which that line leads to.")));
        costs[outer].join(pieces);
        costs.remove(inner);
    }
    costs
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    let is_in_runtime = |row: &Row| {
        row.is_user() && evidence.role(row) != Some(Role::Copies) && selection.in_runtime(row.stack).is_some()
    };
    let draft = |cost: Cost<'e, 'a>| {
        let language = selection
            .profile
            .module_of(
                selection.profile.stack(selection.in_runtime(cost.pieces().first()?.row.stack)?).next()?,
            )
            .language()?;
        // The outermost function of a library that is written in the same language.
        let called = cost.pieces().iter().map(|piece| {
            let library =
                selection.library_frames(piece.row.stack).filter(|frame| selection.is_script(frame));
            (library.last().map(|frame| selection.function(frame.function).name.as_str()), piece.wall_ns)
        });
        let called =
            heaviest(called).and_then(|(name, share)| Some((name?, share))).filter(|(_, share)| *share > 0.4);
        let facts = [
            Some(format!("The {language} runtime took {} here.", words::seconds(cost.thread_ns(|_| true)))),
            called.map(|(name, share)| {
                format!("{} of that is under its call of {name}.", words::percent(share))
            }),
        ];
        let (what, advice) = match language {
            "Python" => (
                "runs Python code one step at a time",
                "Work on whole columns or collections at once, with NumPy, pandas' own operations or built-ins, rather than item by item; or compile the loop with Numba or Cython.",
            ),
            _ => (
                "spends its time in the runtime's built-in functions and its collector",
                "Call them less often or on less data: make fewer temporary objects, and look things up in a map rather than by searching or copying.",
            ),
        };
        Some(cost.explain(Gain::Work, what, facts, advice))
    };
    join_nested(evidence, evidence.rows(is_in_runtime)).into_iter().filter_map(draft).collect()
}
