//! Which cells of the account a finding has taken. Taking a row leaves less of each column, and the other way round.

use std::collections::BTreeMap;

use whyslow_profile::{EMPTY_STACK, Profile};

use super::piece::Piece;
use crate::account::{Cells, Column, Row, Table};

/// Less of a row than this is left only by rounding.
const LEAST_LEFT: f64 = 1e-9;

pub struct Labels<'e, 'a> {
    cells: &'e Cells<'a>,
    /// The part of each row that is free, and for each table, whether each column is, and their share together.
    free_rows: Vec<f64>,
    free_columns: Vec<Vec<bool>>,
    free_shares: Vec<f64>,
}

impl<'e, 'a> Labels<'e, 'a> {
    pub fn new(cells: &'e Cells<'a>) -> Self {
        let free_columns = cells.tables.iter().map(|table| vec![true; table.columns.len()]).collect();
        Self {
            cells,
            free_rows: vec![1.0; cells.rows.len()],
            free_columns,
            free_shares: vec![1.0; cells.tables.len()],
        }
    }

    fn free_share(&self, row: &Row) -> f64 {
        row.table.map_or(1.0, |table| self.free_shares[table])
    }

    /// What is free of a part of each row.
    pub fn rows(&self, part: impl Fn(&Row<'a>) -> f64) -> Vec<Piece<'e, 'a>> {
        let piece = |row: &'e Row<'a>| {
            let share = part(row).min(self.free_rows[row.id]) * self.free_share(row);
            let wall_ns = Some(share * row.time.wall_ns).filter(|ns| *ns > 0.0)?;
            Some(Piece {
                row,
                column: None,
                leaf: None,
                wall_ns,
                thread_ns: share * row.time.thread_ns,
                saved_ns: wall_ns,
            })
        };
        // A row with no stack stands for sampled stalls, of which only the columns say anything.
        self.cells
            .rows
            .iter()
            .filter(|row| row.stack != EMPTY_STACK || row.wait().is_some())
            .filter_map(piece)
            .collect()
    }

    /// What is free of the columns that are wanted.
    pub fn columns(
        &self,
        profile: &'a Profile,
        is_wanted: impl Fn(&Table, &Column) -> bool,
    ) -> Vec<Piece<'e, 'a>> {
        let mut pieces = Vec::new();
        for (table, free) in self.cells.tables.iter().zip(&self.free_columns) {
            let wanted = Vec::from_iter(
                table
                    .columns
                    .iter()
                    .enumerate()
                    .filter(|(index, column)| free[*index] && is_wanted(table, column)),
            );
            let rows = table.rows.iter().filter(|row| !wanted.is_empty() && self.free_rows[**row] > 0.0);
            let rows = rows.map(|row| &self.cells.rows[*row]).map(|row| {
                (row, [row.time.wall_ns, row.time.thread_ns].map(|ns| ns * self.free_rows[row.id]))
            });
            // A column with an instruction of its own has no use for the rows' instructions.
            let mut by_callers = BTreeMap::new();
            for (row, times) in rows.clone() {
                let callers = row.stack.checked_sub(1).map(|node| profile.stacks[node as usize].caller);
                let (_, sums) = by_callers.entry((callers, row.is_cut)).or_insert((row, [0.0; 2]));
                *sums = [sums[0] + times[0], sums[1] + times[1]];
            }
            for &(index, column) in &wanted {
                let leaf = column.instruction.map(|location| {
                    (&profile.frames[location as usize][..], 1 + usize::from(column.is_in_caller))
                });
                let piece = |(row, times): (&'e Row<'a>, [f64; 2])| {
                    let [wall_ns, thread_ns] = times.map(|ns| ns * column.share);
                    Piece {
                        row,
                        column: Some((index, column)),
                        leaf,
                        wall_ns,
                        thread_ns,
                        saved_ns: wall_ns * column.saving,
                    }
                };
                match leaf {
                    Some(_) => pieces.extend(by_callers.values().copied().map(piece)),
                    None => pieces.extend(rows.clone().map(piece)),
                }
            }
        }
        pieces
    }

    /// A column is taken whole, even if the pieces are only from some of its rows.
    pub fn take(&mut self, pieces: &[Piece]) {
        for piece in pieces {
            if let Some(((index, column), table)) = piece.column.zip(piece.row.table) {
                let was_free = std::mem::replace(&mut self.free_columns[table][index], false);
                self.free_shares[table] -= if was_free { column.share } else { 0.0 };
            } else {
                let left = self.free_rows[piece.row.id]
                    - piece.wall_ns / (self.free_share(piece.row) * piece.row.time.wall_ns);
                self.free_rows[piece.row.id] = if left > LEAST_LEFT { left } else { 0.0 };
            }
        }
    }
}
