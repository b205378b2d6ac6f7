//! The account of time: all of a selection's wall time, in cells that do not overlap.
//!
//! Samples and waits fix the size of each row of cells. The model, hardware samples and counters only divide a row
//! of user time into columns. Findings label cells, and so cannot claim time that the profile does not have.

mod build;
mod cells;
mod counters;
mod model;
mod tree;

pub(crate) use build::Account;
pub(crate) use cells::{Cells, Column, Row, State, Table};
pub use tree::AccountNode;
pub(crate) use tree::tree;
