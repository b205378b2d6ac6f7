//! The places where translated code hands over to the parent.

use super::asm::{Assembler, Gpr, JumpField, fixed};
use super::layout::{EXIT, LEAVE};

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// A block could not start: the fuel ran out, or its code has yet to be checked in this burst.
    Gate {
        block: u32,
    },
    /// A direct branch to code that had no translation. The parent points `jump` at the new one.
    Link {
        target: u64,
        jump: JumpField,
    },
    /// An indirect branch to `BRANCH_TARGET`, which is not in the table.
    Indirect,
    /// `register` holds a guest address that is not in the TLB, and is to get its copy's address.
    Access {
        register: Gpr,
        size: u16,
        writes: bool,
        masked: bool,
        resume: u32,
    },
    Emulate {
        block: u32,
    },
    SystemCall {
        address: u64,
    },
    /// The registers equal a probe's, with `unexecuted` instructions of the block still to run.
    Probe {
        probe: u8,
        unexecuted: u8,
        resume: u32,
    },
}

/// Emits code that leaves through `exit`.
pub fn emit(asm: &mut Assembler, exits: &mut Vec<Exit>, exit: Exit) {
    asm.store_constant(fixed(EXIT), exits.len() as u32);
    asm.jump_through(fixed(LEAVE));
    exits.push(exit);
}
