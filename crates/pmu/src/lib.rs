//! Event catalogs, perf's event syntax, formulas and counter scheduling. Nothing here makes a system call.
//!
//! A [`Machine`] says which PMUs there are, and a [`Catalog`] what their events and metrics are called. With both, an
//! [`Encoder`] turns text into [`Event`]s. A [`Plan`] puts the events of a [`Request`] into groups, and makes
//! [`Figure`]s of their [`Count`]s.
#![forbid(unsafe_code)]

pub mod catalog;
mod cpu;
mod device;
mod error;
mod event;
mod files;
pub mod formula;
mod machine;
mod run;
pub mod saved;
mod schedule;
mod study;
mod vetting;

pub use catalog::Catalog;
pub use cpu::{CpuId, Vendor};
pub use device::Pmu;
pub use error::Error;
use error::similar;
pub use event::{Attr, Counter, Counts, Encoder, Event, EventList, Listed, Mode};
pub use files::{Files, number_list};
pub use machine::{Machine, Seat};
pub use run::{Count, Figure, Label, Run, Times};
pub use schedule::{Capacity, Needs};
pub use study::{Availability, Group, Plan, Request, SampledTree, Setting};
pub use vetting::Vetter;
