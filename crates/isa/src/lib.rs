//! What instructions are and do. [`decode`] gives each [`Instruction`] of a function, and a [`Trace`] has those that ran.
//!
//! AArch64 has only text and [`Flow`]. Classes and traces are x86-64's, and use `iced_x86`'s instructions.
#![deny(unsafe_code)]

mod aarch64;
mod class;
mod describe;
mod instruction;
pub mod kernels;
pub mod loops;
pub mod trace;
pub mod x86;

pub use class::{Barrier, InstructionClass};
pub use describe::{Description, Descriptions};
pub use instruction::{Arch, Flow, Instruction, call_before, decode};
pub use trace::Trace;
