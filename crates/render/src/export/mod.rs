//! A profile in the formats of other viewers. `docs/viewers.md` says what each one holds.

mod firefox;
mod folded;
mod pprof;

pub use firefox::firefox;
pub use folded::folded;
pub use pprof::pprof;
