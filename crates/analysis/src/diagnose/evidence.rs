//! Everything that a rule may look at, and the two ways in which it picks cells: by row and by column.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;
use whyslow_isa::Instruction;
use whyslow_profile::{
    AccessCount, AccessKind, Awaited, Block, BranchCount, Frame, Limit, Location, LocationId, Machine,
    ModuleId, Profile, Target, WaitKind,
};

use super::cost::Cost;
use super::grouping::{self, Scope};
use super::known_calls::Called;
use super::labels::Labels;
use super::piece::Piece;
use super::units::Units;
use crate::account::{Account, Cells, Column, Row, Table};
use crate::builds::Build;
use crate::hot_code::HotCode;
use crate::libraries::Role;
use crate::sampled::SampledStalls;
use crate::traces::modelling::{InstructionStalls, LoopEvidence, Modelling};
use crate::weights::{fraction, heaviest, sums};
use crate::{Selection, Summary};

/// A smaller problem is within what the model and the samples can be wrong by.
pub const LEAST_SHARE: f64 = 0.12;

pub struct Evidence<'e, 'a> {
    pub selection: &'e Selection<'a>,
    pub summary: &'e Summary<'a>,
    pub modelling: Option<&'e Modelling<'e, 'a>>,
    pub sampled: &'e [SampledStalls<'a>],
    pub code: &'e HotCode<'a>,
    /// The wall time that shares are of. A service's idle time is left out.
    pub span_ns: f64,
    cells: &'e Cells<'a>,
    /// The wall time that goes with each nanosecond of running. Work that is saved no longer queues for a CPU.
    relief: f64,
    /// By stack.
    roles: Vec<Option<Role>>,
    /// By location, as `FunctionCode::near` has it, for those of user rows.
    near: Vec<Option<&'e [Instruction]>>,
    pub labels: Labels<'e, 'a>,
    pub units: Units<'a>,
    /// By stack, once a rule asks.
    pub(super) known_calls: OnceCell<Vec<Option<Called>>>,
    /// For each instruction, the burst's count with the most accesses.
    accesses: FxHashMap<LocationId, &'a AccessCount>,
    blocks: OnceCell<BlockIndex>,
}

/// The profile's blocks by where they start.
struct BlockIndex {
    starts: Vec<(ModuleId, u64, usize)>,
    longest_bytes: u64,
}

impl BlockIndex {
    fn new(profile: &Profile) -> Self {
        let start = |(index, block): (usize, &Block)| {
            let Location { module, address } = profile.locations[block.location as usize];
            (module, address, index)
        };
        let mut starts = Vec::from_iter(profile.blocks.iter().enumerate().map(start));
        starts.sort_unstable();
        let bytes = |block: &Block| block.lengths.iter().map(|length| u64::from(*length)).sum();
        Self { starts, longest_bytes: profile.blocks.iter().map(bytes).max().unwrap_or(0) }
    }

    /// Each block that may reach as far as `location`, nearest first, and the offset of that in it.
    fn before(&self, Location { module, address }: Location) -> impl Iterator<Item = (usize, u64)> {
        let end = self.starts.partition_point(|start| (start.0, start.1) <= (module, address));
        let in_module = self.starts[..end].iter().rev().take_while(move |start| start.0 == module);
        in_module
            .map(move |(_, start, index)| (*index, address - start))
            .take_while(|(_, offset)| *offset < self.longest_bytes)
    }
}

/// One of the model's hot loops, and its part of the account.
#[derive(Clone, Copy)]
pub struct Loop<'e, 'a> {
    pub index: usize,
    pub model: &'e LoopEvidence<'a>,
}

impl<'e, 'a> Evidence<'e, 'a> {
    /// `cells` are the account's own, or those that it draws up for samples that do not tell time.
    pub fn new(account: &'e Account<'e, 'a>, cells: &'e Cells<'a>) -> Self {
        let selection = account.selection;
        let mut evidence = Evidence {
            selection,
            summary: &account.summary,
            modelling: account.modelling.as_ref(),
            sampled: &account.sampled,
            code: &selection.shared.code,
            span_ns: 0.0,
            cells,
            relief: 1.0,
            roles: Vec::new(),
            near: vec![None; selection.profile.locations.len()],
            blocks: OnceCell::new(),
            labels: Labels::new(cells),
            units: Units::new(selection),
            known_calls: OnceCell::new(),
            accesses: FxHashMap::default(),
        };
        for access in selection.bursts().flat_map(|burst| &burst.accesses) {
            let known = evidence.accesses.entry(access.location).or_insert(access);
            *known = if access.count > known.count { access } else { known };
        }
        evidence.roles = evidence.find_roles();
        for (function, location) in
            cells.rows.iter().filter(|row| row.is_user()).filter_map(|row| row.function.zip(row.location))
        {
            evidence.near[location as usize].get_or_insert_with(|| {
                let code = selection.shared.code.of(function);
                code.map_or(&[], |code| code.near(selection.profile.locations[location as usize]))
            });
        }
        let is_queued = |row: &Row| row.wait().is_some_and(|wait| wait.kind() == WaitKind::Runnable);
        let is_busy = |row: &Row| {
            row.wait().is_none_or(|wait| wait.awaited().is_disk() || wait.awaited() == Awaited::Page)
                || is_queued(row)
                || evidence.role(row) == Some(Role::Locks)
                || row.wait().is_some_and(|wait| wait.awaited() == Awaited::InterpreterLock)
                || selection.task_of(row.stack).is_some()
        };
        let is_whole = account.summary.run.target() == Target::Command
            && selection.has_all_code()
            && std::ptr::eq(cells, &account.cells);
        evidence.span_ns = if is_whole {
            cells.wall_ns(|_| true).max(account.summary.wall_ns as f64)
        } else {
            cells.wall_ns(is_busy)
        }
        .max(1.0);
        evidence.relief = 1.0 + cells.wall_ns(is_queued) / cells.wall_ns(|row| row.wait().is_none()).max(1.0);
        evidence
    }

    fn find_roles(&self) -> Vec<Option<Role>> {
        // A C library with no symbols of its own has no name for the copy that it chose for this processor.
        let copies = |id| {
            self.selection.function(id).unnamed && self.code.of(id).is_some_and(|code| code.only_moves_data())
        };
        let of_function = |id| self.selection.role(id).or_else(|| copies(id).then_some(Role::Copies));
        let of_frame = |frame: &Frame| {
            Some(frame.function).filter(|id| !self.selection.is_kernel(*id)).and_then(of_function)
        };
        self.selection.outermost_in_libraries(of_frame)
    }

    /// That of the outermost function with one that the row went through since the user's code.
    pub fn role(&self, row: &Row) -> Option<Role> {
        self.roles[row.stack as usize]
    }

    /// Every row, with or without a label, as evidence.
    pub fn all_rows(&self) -> impl Iterator<Item = &'e Row<'a>> + Clone + use<'e, 'a> {
        self.cells.rows.iter()
    }

    /// The threads' time in the rows that are wanted, as evidence.
    pub fn thread_ns(&self, is_wanted: impl Fn(&Row<'a>) -> bool) -> f64 {
        self.all_rows().filter(|row| is_wanted(row)).map(|row| row.time.thread_ns).sum()
    }

    pub fn table(&self, row: &Row) -> Option<&'e Table> {
        Some(&self.cells.tables[row.table?])
    }

    /// All the time that is left in the rows that are wanted, which at best would all be saved.
    pub fn rows(&self, is_wanted: impl Fn(&Row<'a>) -> bool) -> Vec<Cost<'e, 'a>> {
        self.parts_of_rows(Scope::Function, |row| f64::from(is_wanted(row)))
    }

    /// The same for a part of each row, from 0 to 1.
    pub fn parts_of_rows(&self, scope: Scope, part: impl Fn(&Row<'a>) -> f64) -> Vec<Cost<'e, 'a>> {
        self.placed_rows(scope, part, |piece| {
            let at = piece.row.function.zip(piece.row.location).filter(|_| piece.row.is_user());
            let locations = &self.selection.profile.locations;
            let frames = at.and_then(|(function, location)| {
                self.code.of(function)?.frames_of_slow_neighbour(locations[location as usize])
            });
            piece.leaf = frames.map(|frames| (frames, 1));
        })
    }

    /// The same, where `place` may move each piece to another instruction.
    pub fn placed_rows(
        &self,
        scope: Scope,
        part: impl Fn(&Row<'a>) -> f64,
        place: impl FnMut(&mut Piece<'e, 'a>),
    ) -> Vec<Cost<'e, 'a>> {
        let mut pieces = self.labels.rows(part);
        pieces.iter_mut().for_each(place);
        self.group(pieces, scope)
    }

    /// One cost for a part of some rows, placed where most of them are, with a part of others that go with it.
    pub fn joined_rows(
        &self,
        part: impl Fn(&Row<'a>) -> f64,
        other: impl Fn(&Row<'a>) -> f64,
    ) -> Option<Cost<'e, 'a>> {
        let all = self.labels.rows(|row| part(row).max(other(row)));
        // Threads that wait while no CPU is free have no wall time, and still say where the wait is.
        let weights = self.all_rows().filter(|row| part(row) > 0.0);
        let places = weights.filter_map(|row| {
            Some((
                self.selection.blamed_place(self.selection.locations(row.stack))?.function,
                row.time.thread_ns,
            ))
        });
        let function = heaviest(places).map(|(function, _)| function);
        let is_placed = |piece: &Piece<'e, 'a>| {
            part(piece.row) > 0.0
                && self
                    .selection
                    .blamed_place(self.selection.locations(piece.row.stack))
                    .map(|place| place.function)
                    == function
        };
        let placed = Vec::from_iter(all.iter().filter(|piece| is_placed(piece)).cloned());
        let mut cost = Cost::new(self.selection, if placed.is_empty() { all.clone() } else { placed });
        let taken = std::collections::BTreeSet::from_iter(cost.pieces().iter().map(|piece| piece.row.id));
        cost.join(all.into_iter().filter(|piece| !taken.contains(&piece.row.id)).collect());
        (!cost.pieces().is_empty()).then_some(cost)
    }

    /// Of the innermost code outside the standard library that a cost is in.
    pub fn build(&self, cost: &Cost) -> Build<'a> {
        let call = cost.pieces().first().and_then(|piece| piece.calls(self.selection, 1).next());
        let function = call.map(|call| call.function).or_else(|| cost.pieces().first()?.row.function);
        let (place, innermost) = cost.places();
        Build::of(self.selection, function, innermost.or(place))
    }

    /// The time in which the core waited at an instruction for one of the limits.
    pub fn stalls(&self, limits: &[Limit]) -> Vec<Cost<'e, 'a>> {
        self.columns(Scope::Function, |_, column| column.is_any_of(limits) && column.instruction.is_some())
    }

    /// All the time that is left in the columns that are wanted.
    pub fn columns(&self, scope: Scope, is_wanted: impl Fn(&Table, &Column) -> bool) -> Vec<Cost<'e, 'a>> {
        self.group(self.labels.columns(self.selection.profile, is_wanted), scope)
    }

    fn group(&self, mut pieces: Vec<Piece<'e, 'a>>, scope: Scope) -> Vec<Cost<'e, 'a>> {
        pieces
            .iter_mut()
            .filter(|piece| piece.row.wait().is_none())
            .for_each(|piece| piece.saved_ns *= self.relief);
        let least_ns = LEAST_SHARE * self.span_ns;
        // A rule may know of a saving beyond the cells' own time, but hardly of one so much larger.
        let could_matter =
            pieces.iter().map(|piece| piece.wall_ns.max(piece.saved_ns)).sum::<f64>() >= least_ns / 3.0;
        if could_matter { grouping::group(self.selection, pieces, scope, least_ns) } else { Vec::new() }
    }

    /// The share of a cost's rows that lies in the columns for which `part` is 1.
    pub fn share_of_rows(&self, cost: &Cost, part: impl Fn(&Column) -> f64) -> f64 {
        let tables = sums(cost.pieces().iter().filter_map(|piece| Some((piece.row.table?, piece.wall_ns))));
        let of = |(table, ns): (usize, f64)| {
            self.cells.tables[table]
                .columns
                .iter()
                .map(|column| ns * column.share * part(column))
                .sum::<f64>()
        };
        fraction(tables.into_iter().map(of).sum(), cost.wall_ns())
    }

    /// The part of the CPU time of a cost's loops and functions that it would save.
    pub fn saving_in_code(&self, cost: &Cost) -> f64 {
        let saved = cost.pieces().iter().filter_map(|piece| Some(piece.thread_ns * piece.column?.1.saving));
        fraction(saved.sum(), self.code_ns(cost))
    }

    /// The CPU time of the loops and functions that a cost is in, each as far as it counts for the cost.
    pub fn code_ns(&self, cost: &Cost) -> f64 {
        let tables = sums(cost.pieces().iter().filter_map(|piece| Some((piece.row.table?, piece.thread_ns))));
        let largest_ns = tables.values().copied().fold(0.0, f64::max);
        tables
            .iter()
            .filter(|(_, ns)| **ns >= largest_ns / 10.0)
            .map(|(table, _)| self.cells.tables[*table].cpu_ns)
            .sum()
    }

    pub fn machine(&self) -> Option<&'a Machine> {
        Some(self.modelling?.machine)
    }

    pub fn modelled(&self, location: LocationId) -> Option<&'e InstructionStalls> {
        Some(self.modelling?.instructions.get(&location)?)
    }

    /// The instruction that a cost waits for most, on its innermost line if it has any there.
    pub fn worst_location(&self, cost: &Cost) -> Option<LocationId> {
        let line = cost.places().1.and_then(|place| place.position.as_ref());
        let is_there = |location: LocationId| {
            self.selection.profile.frames[location as usize]
                .iter()
                .any(|frame| self.selection.position(frame).as_ref() == line)
        };
        let all = sums(cost.columns().filter_map(|(column, ns)| Some((column.instruction?, ns))));
        Some(
            heaviest(all.clone().into_iter().filter(|(location, _)| is_there(*location)))
                .or(heaviest(all))?
                .0,
        )
    }

    /// The same, if the model knows it.
    pub fn worst(&self, cost: &Cost) -> Option<&'e InstructionStalls> {
        self.modelled(self.worst_location(cost)?)
    }

    pub fn loops(&self) -> impl Iterator<Item = Loop<'e, 'a>> + use<'e, 'a> {
        self.modelling
            .into_iter()
            .flat_map(|modelling| modelling.loops.iter().enumerate())
            .map(|(index, model)| Loop { index, model })
    }

    pub fn is_in_loop(&self, row: &Row, found: Loop) -> bool {
        self.table(row).is_some_and(|table| table.hot_loop() == Some(found.index))
    }

    /// The share of a loop's time that lifting the limits would save, labelled or not.
    pub fn saving_in_loop(&self, found: Loop, is_wanted: impl Fn(&Column) -> bool) -> f64 {
        let tables = self.cells.tables.iter().filter(|table| table.hot_loop() == Some(found.index));
        let saved = tables.clone().flat_map(|table| {
            table
                .columns
                .iter()
                .filter(|column| is_wanted(column))
                .map(|column| table.cpu_ns * column.share * column.saving)
        });
        fraction(saved.sum(), tables.map(|table| table.cpu_ns).sum())
    }

    pub fn access(&self, location: LocationId) -> Option<&'a AccessCount> {
        self.accesses.get(&location).copied()
    }

    pub fn opcode(&self, location: LocationId) -> Option<&'a str> {
        let profile = self.selection.profile;
        let blocks = self.blocks.get_or_init(|| BlockIndex::new(profile));
        let operation =
            blocks.before(profile.locations[location as usize]).find_map(|(block, mut offset)| {
                let block = &profile.blocks[block];
                let index = block.lengths.iter().position(|length| {
                    let is_there = offset == 0;
                    offset = offset.wrapping_sub((*length).into());
                    is_there
                })?;
                block.operations.get(index)
            })?;
        Some(&profile.operations[*operation as usize].opcode)
    }

    /// Whether the row's sample is on or just after such an instruction.
    pub fn is_near(&self, row: &Row, wanted: fn(&Instruction) -> bool) -> bool {
        let near = row.location.filter(|_| row.is_user()).and_then(|location| self.near[location as usize]);
        near.is_some_and(|near| near.iter().any(wanted))
    }

    /// Whether each iteration loads the address that the next one starts from, as a walk along a list does.
    pub fn follows_pointers(&self, found: &LoopEvidence) -> bool {
        let accesses = || found.chain.iter().filter_map(|link| Some((link, self.access(link.location)?)));
        accesses().all(|(_, access)| access.kind() == AccessKind::Load)
            && accesses().any(|(link, access)| link.loads && access.stride != Some(0))
    }

    /// What the traces saw of one branch.
    pub fn branch_counts(&self, location: LocationId) -> impl Iterator<Item = &'a BranchCount> {
        self.selection
            .bursts()
            .flat_map(|burst| &burst.branches)
            .filter(move |branch| branch.location == location)
    }

    /// Such as "parse.c:41".
    pub fn line_words(&self, location: LocationId) -> String {
        super::words::line(&self.selection.site(location).place)
    }
}
