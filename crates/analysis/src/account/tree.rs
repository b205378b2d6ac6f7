//! The account as a tree: wall time, the threads' states, top-down nodes or reasons, and places.

use std::collections::BTreeMap;

use whyslow_profile::{UNSAMPLED_NAME, WaitKind};

use super::{Account, State};
use crate::weights::{fraction, sums};
use crate::{Node, Place};

/// Places and reasons with less of the time are added up, and called `OTHER`.
const LEAST_SHARE: f64 = 0.005;
const OTHER: &str = "other";

#[derive(Clone, Debug, PartialEq)]
pub struct AccountNode<'a> {
    pub name: &'a str,
    /// Of the whole.
    pub share: f64,
    /// For a leaf that is a place in the code.
    pub place: Option<Place<'a>>,
    /// Largest first. They add up to `share`, if there are any.
    pub children: Vec<AccountNode<'a>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step<'a> {
    /// A state or a top-down node, which is shown however small.
    Fixed(&'a str),
    Reason(&'a str),
    Place(Place<'a>),
}

type Paths<'a> = Vec<(Vec<Step<'a>>, f64)>;

fn node<'a>(step: Step<'a>, paths: Paths<'a>) -> AccountNode<'a> {
    let share = paths.iter().map(|(_, share)| share).sum();
    let shares = sums(paths.iter().filter_map(|(path, share)| Some((path.last()?.clone(), *share))));
    let is_shown = |step: &Step| matches!(step, Step::Fixed(_)) || shares[step] >= LEAST_SHARE;
    let (mut below, other) = (BTreeMap::<_, Paths>::new(), Step::Fixed(OTHER));
    for (mut path, share) in paths {
        let (next, rest) =
            path.pop().filter(is_shown).map_or((other.clone(), Vec::new()), |next| (next, path));
        below.entry(next).or_default().push((rest, share));
    }
    if below.keys().all(|step| *step == other) {
        below.clear();
    }
    let mut children: Vec<_> = below.into_iter().map(|(step, paths)| node(step, paths)).collect();
    children.sort_by(|a, b| b.share.total_cmp(&a.share));
    match step {
        Step::Fixed(name) | Step::Reason(name) => AccountNode { name, share, place: None, children },
        Step::Place(place) => AccountNode { name: place.function, share, place: Some(place), children },
    }
}

/// `None` if the samples do not tell time.
pub(crate) fn tree<'a>(account: &Account<'_, 'a>) -> Option<AccountNode<'a>> {
    let (selection, cells) = (account.selection, &account.cells);
    let is_divided = account.breakdowns.best().is_some() || !account.sampled.is_empty();
    // Each path runs from its leaf up.
    let mut paths = Paths::new();
    for row in cells.rows.iter().filter(|row| row.table.is_none()) {
        let (state, reason) = match row.state {
            State::User => ("user", Some(UNSAMPLED_NAME)),
            State::Kernel(entry) => ("kernel", Some(entry.name())),
            State::Waiting(wait) if wait.kind() == WaitKind::Runnable => ("runnable", None),
            State::Waiting(wait) => ("blocked", Some(wait.reason.as_str())),
        };
        let place = selection.own_place(row.stack).filter(|_| !row.is_user()).map(Step::Place);
        paths.push((
            place.into_iter().chain(reason.map(Step::Reason)).chain([Step::Fixed(state)]).collect(),
            row.time.wall_ns,
        ));
    }
    for table in &cells.tables {
        let wall_ns: f64 = table.rows.iter().map(|row| cells.rows[*row].time.wall_ns).sum();
        let Some(first) = cells.rows[table.rows[0]].location else { continue };
        let hot_loop = table
            .hot_loop()
            .zip(account.modelling.as_ref())
            .map(|(index, modelling)| modelling.loops[index].header);
        let function = Place { position: None, ..selection.site(first).place };
        let code = hot_loop.map_or(function, |header| selection.site(header).place);
        let mut add = |place: Place<'a>, node: Node, ns: f64| {
            let nodes = node.and_ancestors().filter(|_| is_divided);
            let names = nodes.map(Node::key).chain(["user"]).map(|name| -> Step<'a> { Step::Fixed(name) });
            paths.push(([Step::Place(place)].into_iter().chain(names).collect(), ns));
        };
        for column in &table.columns {
            let place = column.instruction.map_or(code.clone(), |location| selection.site(location).place);
            add(place, column.node, wall_ns * column.share * (1.0 - column.unexplained));
        }
        let unexplained: f64 = table.columns.iter().map(|column| column.share * column.unexplained).sum();
        add(code, Node::Unexplained, wall_ns * unexplained);
    }
    let unseen = ["user", "kernel"]
        .into_iter()
        .zip(account.unseen_running_ns)
        .chain([("blocked", account.unseen_idle_ns)]);
    paths.extend(unseen.map(|(state, ns)| (vec![Step::Reason(UNSAMPLED_NAME), Step::Fixed(state)], ns)));
    paths.retain(|(_, ns)| *ns >= 1.0 && ns.is_finite());
    let all_ns: f64 = paths.iter().map(|(_, ns)| ns).sum();
    paths.iter_mut().for_each(|(_, ns)| *ns = fraction(*ns, all_ns));
    (all_ns > 0.0).then(|| AccountNode { share: 1.0, ..node(Step::Fixed("wall"), paths) })
}
