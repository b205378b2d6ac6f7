//! Draws up the account from every source that the profile has.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{EMPTY_STACK, FunctionId, LocationId};

use super::cells::{Cells, Column, Row, State, Table};
use super::counters;
use super::model::{self, ModelColumns};
use crate::sampled::{self, Basis, CodeUnit, Columns, SampledStalls};
use crate::timebase::Timebase;
use crate::traces::Traces;
use crate::traces::modelling::Modelling;
use crate::wait_bins::Time;
use crate::wall_time::WallTime;
use crate::weights::{fraction, sums};
use crate::{Selection, Sources, Summary, beside, counted, kernel, summary};

pub(crate) struct Account<'t, 'a> {
    pub selection: &'t Selection<'a>,
    pub summary: Summary<'a>,
    pub cells: Cells<'a>,
    /// As in `WallTime`. These are in no cell.
    pub unseen_running_ns: [f64; 2],
    pub unseen_idle_ns: f64,
    /// Of all the user time.
    pub breakdowns: Sources,
    pub modelling: Option<Modelling<'t, 'a>>,
    pub sampled: Vec<SampledStalls<'a>>,
}

fn rows<'a>(selection: &Selection<'a>, wall: &WallTime<'a>) -> Vec<Row<'a>> {
    let profile = selection.profile;
    let running = wall.running.iter().map(|(running, time)| {
        let state = kernel::entry_of(selection, running.stack).map_or(State::User, State::Kernel);
        (state, running.stack, running.is_cut, *time)
    });
    let waiting =
        wall.waiting.iter().map(|(wait, time)| (State::Waiting(wait), wait.stack, wait.truncated, *time));
    let row = |(id, (state, stack, is_cut, time))| {
        let location = profile.stack(stack).find(|location| !profile.module_of(*location).is_kernel());
        let function = location.map(|location| selection.function_at(location));
        Row { id, state, stack, is_cut, location, function, time, table: None }
    };
    running.chain(waiting).enumerate().map(row).collect()
}

impl<'t, 'a> Account<'t, 'a> {
    pub fn new(selection: &'t Selection<'a>, traces: Option<&'t Traces<'t, 'a>>) -> Self {
        let timebase = Timebase::new(selection);
        let (modelling, (wall, rows)) = beside(
            || traces.and_then(Modelling::new),
            || {
                let wall = WallTime::new(selection, timebase);
                let rows = rows(selection, &wall);
                (wall, rows)
            },
        );
        let events = Columns::new(selection);
        let counted = counted::counts(selection).and_then(|counts| counts.tree());
        let breakdowns = Sources {
            counted: counted.or_else(|| events.as_ref()?.overview().totals.tree()),
            modelled: modelling.as_ref().map(Modelling::whole).filter(|whole| whole.total_ns() > 0.0),
        };
        let mut account = Account {
            selection,
            summary: summary::summary_of(selection, &wall),
            cells: Cells { rows, tables: Vec::new() },
            unseen_running_ns: wall.unseen_running_ns,
            unseen_idle_ns: wall.unseen_idle_ns,
            breakdowns,
            modelling,
            sampled: sampled::stalls(selection, timebase),
        };
        let observed = account
            .cells
            .rows
            .iter()
            .zip(&wall.running)
            .filter(|(row, (running, _))| row.is_user() && !running.is_inferred);
        let sampled_rows = Vec::from_iter(observed.filter_map(|(row, _)| Some((row.id, row.location?))));
        let units = account.add_tables(&sampled_rows);
        account.add_counters(&units, events.as_ref());
        account
    }

    /// `rows` are those of user time that samples saw, each with its instruction. Returns the code of each table.
    fn add_tables(&mut self, rows: &[(usize, LocationId)]) -> Vec<CodeUnit> {
        let (selection, modelling, cells) = (self.selection, self.modelling.as_ref(), &mut self.cells);
        let code_at = |location| Some((selection.function_at(location), modelling?.group_at(location)));
        let cpu_ns = sums(
            rows.iter()
                .filter_map(|(row, location)| Some((code_at(*location)?, cells.rows[*row].time.thread_ns))),
        );
        let model = modelling.map(|modelling| ModelColumns::new(modelling, &cpu_ns));
        let mut tables = FxHashMap::<_, Table>::default();
        for &(row, location) in rows {
            let (code, row) = (code_at(location), &cells.rows[row]);
            let needs_caller =
                code.zip(model.as_ref()).is_some_and(|(code, model)| model.lacks_branches(&code));
            let caller: Option<FunctionId> =
                needs_caller.then(|| selection.compiled(row.stack).nth(1)).flatten();
            let table = tables.entry((selection.unit_at(location), code, caller)).or_default();
            table.rows.push(row.id);
            table.cpu_ns += row.time.thread_ns;
        }
        let mut units = Vec::new();
        for ((unit, code, caller), mut table) in BTreeMap::from_iter(tables) {
            table.rows.iter().for_each(|row| cells.rows[*row].table = Some(units.len()));
            table.group = code.map(|(_, group)| group);
            table.columns = code
                .zip(model.as_ref())
                .map(|(code, model)| model.columns(&code, caller))
                .unwrap_or_default();
            table.settle();
            cells.tables.push(table);
            units.push(unit);
        }
        units
    }

    fn add_counters(&mut self, units: &[CodeUnit], events: Option<&Columns>) {
        let (selection, tables) = (self.selection, &mut self.cells.tables);
        let unit_ns = sums(units.iter().zip(tables.iter()).map(|(unit, table)| (*unit, table.cpu_ns)));
        for stalls in self.sampled.iter().filter(|stalls| stalls.basis == Basis::Time) {
            let (columns, none) = (counters::sampled_columns(selection, stalls), Vec::new());
            let otherwise = counters::refutes(stalls).then_some(&none);
            for (table, unit) in tables.iter_mut().zip(units) {
                if let Some(sampled) = columns.get(unit).or(otherwise) {
                    counters::add_samples(table, stalls.source, sampled, unit_ns[unit]);
                }
            }
        }
        let Some(whole) = self.breakdowns.counted else {
            let fit = |table: &Table| self.modelling.as_ref()?.divisions.get(&table.group?)?.fit;
            return tables
                .iter_mut()
                .for_each(|table| model::spread_unexplained(table, fit(table).is_some_and(|fit| fit > 1.0)));
        };
        let by_unit =
            events.map(|events| events.tally(|pool| Some(selection.unit_at(pool.leaf)))).unwrap_or_default();
        let mut all: Vec<_> = tables.iter_mut().collect();
        let mut rest = &mut all[..];
        // The tables are in order of unit.
        for same in units.chunk_by(|a, b| a == b) {
            let Some(of_unit) = rest.split_off_mut(..same.len()) else { break };
            if let Some(tree) = events.and_then(|events| events.figures(Some(by_unit.get(&same[0])?)).tree())
            {
                counters::fit_to_tree(of_unit, &tree);
            }
        }
        counters::fit_to_tree(&mut all, &whole);
    }

    /// For samples that do not tell time: cells that divide the sampled stalls instead.
    pub fn cells_of(&self, stalls: &SampledStalls) -> Cells<'a> {
        let mut cells = Cells::default();
        for (id, columns) in counters::sampled_columns(self.selection, stalls).into_values().enumerate() {
            let ns: f64 = columns.iter().map(|column| column.share).sum();
            let columns = columns
                .iter()
                .map(|column| Column { share: fraction(column.share, ns), ..*column })
                .collect();
            cells.tables.push(Table { rows: vec![id], columns, cpu_ns: ns, group: None });
            cells.rows.push(Row {
                id,
                state: State::User,
                stack: EMPTY_STACK,
                is_cut: false,
                location: None,
                function: None,
                time: Time { thread_ns: ns, wall_ns: ns },
                table: Some(id),
            });
        }
        cells
    }

    /// For each instruction, the share of its function's own time in which the core waited for it.
    pub fn stall_shares(&self) -> BTreeMap<LocationId, f64> {
        let function = |table: &Table| self.cells.rows[table.rows[0]].function;
        let all_ns = &sums(self.cells.tables.iter().map(|table| (function(table), table.cpu_ns)));
        sums(self.cells.tables.iter().flat_map(|table| {
            let (columns, part) = (
                table.columns.iter().filter(|column| !column.is_in_caller),
                fraction(table.cpu_ns, all_ns[&function(table)]),
            );
            columns.filter_map(move |column| Some((column.instruction?, column.share * part)))
        }))
    }
}
