//! What the account is made of.

use whyslow_profile::{FunctionId, Limit, LocationId, StackId, Wait};

use crate::traces::modelling::{Group, node_of};
use crate::wait_bins::Time;
use crate::{KernelEntry, Node, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State<'a> {
    User,
    Kernel(KernelEntry<'a>),
    /// One of the waits that it is the sum of.
    Waiting(&'a Wait),
}

/// The time of one stack.
pub(crate) struct Row<'a> {
    /// Its position in `Cells::rows`.
    pub id: usize,
    pub state: State<'a>,
    pub stack: StackId,
    pub is_cut: bool,
    /// The innermost instruction in user mode, and its function.
    pub location: Option<LocationId>,
    pub function: Option<FunctionId>,
    pub time: Time,
    /// For user time that was sampled.
    pub table: Option<usize>,
}

/// The user time of one loop, or of the rest of a function. Each of its rows is divided by the same columns.
#[derive(Default)]
pub(crate) struct Table {
    pub rows: Vec<usize>,
    /// Their shares add up to 1.
    pub columns: Vec<Column>,
    pub cpu_ns: f64,
    /// Its code, as the model has it.
    pub group: Option<Group>,
}

/// What the core did, or waited for, in a part of a table's time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub share: f64,
    pub node: Node,
    pub limit: Option<Limit>,
    /// The instruction that was waited for, if that is known.
    pub instruction: Option<LocationId>,
    /// That instruction is in the function that called the table's.
    pub is_in_caller: bool,
    /// The part of its time that would go if the limit were lifted.
    pub saving: f64,
    /// The part of its time that is not what the model predicts. It counts as unexplained in the top-down tree.
    pub unexplained: f64,
    pub source: Source,
    /// The model's figure was checked on the real core.
    pub is_replayed: bool,
}

#[derive(Default)]
pub(crate) struct Cells<'a> {
    pub rows: Vec<Row<'a>>,
    pub tables: Vec<Table>,
}

impl<'a> Cells<'a> {
    /// The wall time of the rows that are wanted.
    pub fn wall_ns(&self, is_wanted: impl Fn(&Row<'a>) -> bool) -> f64 {
        self.rows.iter().filter(|row| is_wanted(row)).map(|row| row.time.wall_ns).sum()
    }
}

impl<'a> Row<'a> {
    pub fn is_user(&self) -> bool {
        matches!(self.state, State::User)
    }

    pub fn entry(&self) -> Option<KernelEntry<'a>> {
        if let State::Kernel(entry) = self.state { Some(entry) } else { None }
    }

    pub fn wait(&self) -> Option<&'a Wait> {
        if let State::Waiting(wait) = self.state { Some(wait) } else { None }
    }
}

impl Column {
    pub fn of_node(node: Node, share: f64, source: Source) -> Self {
        Column {
            share,
            node,
            limit: None,
            instruction: None,
            is_in_caller: false,
            saving: 0.0,
            unexplained: 0.0,
            source,
            is_replayed: false,
        }
    }

    pub fn of_limit(limit: Limit, share: f64, source: Source) -> Self {
        Column { limit: Some(limit), ..Self::of_node(node_of(limit), share, source) }
    }

    /// The part of its time that the model does not account for, which is all of an unexplained column's.
    pub fn unexplained_part(&self) -> f64 {
        if self.node == Node::Unexplained { 1.0 } else { self.unexplained }
    }

    pub fn is_any_of(&self, limits: &[Limit]) -> bool {
        self.limit.is_some_and(|limit| limits.contains(&limit))
    }
}

impl Table {
    /// Its position in `Modelling::loops`.
    pub fn hot_loop(&self) -> Option<usize> {
        self.group?.hot_loop
    }

    pub fn share_of(&self, is_wanted: impl Fn(&Column) -> bool) -> f64 {
        self.columns.iter().filter(|column| is_wanted(column)).map(|column| column.share).sum()
    }

    /// Makes the shares add up to 1 again. What is missing is unexplained.
    pub fn settle(&mut self) {
        self.columns.retain(|column| {
            column.node != Node::Unexplained && column.share > 0.0 && column.share.is_finite()
        });
        let all = self.share_of(|_| true);
        self.columns.iter_mut().for_each(|column| column.share /= all.max(1.0));
        self.columns
            .extend((all < 1.0).then(|| Column::of_node(Node::Unexplained, 1.0 - all, Source::Timer)));
    }
}
