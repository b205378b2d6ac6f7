//! Lends translated code the registers and flags that hold the guest's values.
//!
//! Between blocks, every guest register and flag is in its host twin. Inside one, whatever was borrowed is
//! given back only when the guest next needs it, so a run of memory accesses pays for one spill.

use super::asm::{Assembler, Gpr, LOAD, RAX, RSP, STORE, fixed};
use super::layout::{CURSOR, SAVED_FLAGS, SPILLS};

pub const ALL: u16 = u16::MAX;
/// Registers that cannot appear in one instruction with `ah`, `bh`, `ch` or `dh`.
pub const EXTENDED: u16 = 0xff00;

pub fn bit(register: Gpr) -> u16 {
    1 << register
}

pub fn spill_slot(register: Gpr) -> u32 {
    SPILLS + 8 * u32::from(register)
}

#[derive(Default)]
pub struct Scratch {
    /// Registers whose guest values are in their spill slots.
    borrowed: u16,
    /// Registers that the current instruction or its translation is using.
    pinned: u16,
    /// Registers that later instructions of the block use.
    wanted_later: u16,
    cursor: Option<Gpr>,
    flags_saved: bool,
}

impl Scratch {
    /// Starts on an instruction: `used` get their guest values back and are not lent until the next one.
    pub fn prepare(&mut self, asm: &mut Assembler, used: u16, wanted_later: u16) {
        self.give_back(asm, used);
        self.pinned = used;
        self.wanted_later = wanted_later;
    }

    pub fn give_back(&mut self, asm: &mut Assembler, registers: u16) {
        for register in (0..16).filter(|&r| self.borrowed & registers & bit(r) != 0) {
            asm.op(LOAD, register, fixed(spill_slot(register)));
        }
        self.borrowed &= !registers;
        self.cursor = self.cursor.filter(|&cursor| registers & bit(cursor) == 0);
    }

    pub fn borrow_exactly(&mut self, asm: &mut Assembler, register: Gpr) {
        if self.borrowed & bit(register) == 0 {
            asm.op(STORE, register, fixed(spill_slot(register)));
            self.borrowed |= bit(register);
        }
    }

    /// Lends a register outside `unfit` until the next instruction or until `unpin`.
    pub fn borrow(&mut self, asm: &mut Assembler, unfit: u16) -> Option<Gpr> {
        // `rax` is kept for saving the flags.
        let taken = unfit | self.pinned | bit(RAX) | bit(RSP) | self.cursor.map_or(0, bit);
        let cost = |&r: &Gpr| (self.borrowed & bit(r) == 0, self.wanted_later & bit(r) != 0);
        let register = (0..16).filter(|&r| taken & bit(r) == 0).min_by_key(cost)?;
        self.borrow_exactly(asm, register);
        self.pinned |= bit(register);
        Some(register)
    }

    pub fn unpin(&mut self, register: Gpr) {
        self.pinned &= !bit(register);
    }

    /// A register that points to the block's record in the trace.
    pub fn cursor(&mut self, asm: &mut Assembler) -> Option<Gpr> {
        if self.cursor.is_none() {
            let register = self.borrow(asm, self.wanted_later).or_else(|| self.borrow(asm, 0))?;
            asm.op(LOAD, register, fixed(CURSOR));
            self.cursor = Some(register);
        }
        self.cursor
    }

    /// Makes the host's status flags free to change.
    pub fn borrow_flags(&mut self, asm: &mut Assembler, live: bool) {
        if live && !self.flags_saved {
            self.borrow_exactly(asm, RAX);
            asm.raw(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
            asm.op(STORE, RAX, fixed(SAVED_FLAGS));
            self.give_back(asm, self.pinned & bit(RAX));
            self.flags_saved = true;
        }
    }

    pub fn give_back_flags(&mut self, asm: &mut Assembler, live: bool) {
        if live && self.flags_saved {
            self.borrow_exactly(asm, RAX);
            asm.op(LOAD, RAX, fixed(SAVED_FLAGS));
            asm.raw(&[0x04, 0x7f, 0x9e]); // add al, 0x7f, which overflows if al is 1; sahf
            self.give_back(asm, self.pinned & bit(RAX));
        }
        self.flags_saved = false;
    }
}
