//! The model's results, joined with the timer's samples.

mod bursts;
mod divide;
mod groups;
mod instructions;
mod limits;
mod loops;
mod replayed;
mod roofline;
mod vectorizing;
mod view;

pub(crate) use divide::Division;
pub(crate) use groups::{Group, Modelling};
pub(crate) use instructions::InstructionStalls;
pub use instructions::MissCounts;
pub(crate) use limits::{ByLimit, LEVELS, MISPREDICTS, MISSES, node_of, sum_of};
pub use loops::HotLoop;
pub(crate) use loops::LoopEvidence;
pub(crate) use replayed::is_in_replay;
pub use roofline::{RoofPoint, Roofline};
pub use vectorizing::Vectorizing;
pub(crate) use view::top_down;
pub use view::{FunctionTopDown, TopDown};
