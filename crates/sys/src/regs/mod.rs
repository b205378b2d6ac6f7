//! A thread's general registers, and the roles that they play in a system call.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The general registers indexed by DWARF register number, with the program counter last.
pub type DwarfRegs = [u64; DWARF_COUNT];

/// The registers of a thread in a ptrace stop.
#[derive(Clone, Copy)]
pub struct Regs {
    pub raw: libc::user_regs_struct,
    /// The system call that the thread is entering or leaving, if any.
    pub syscall: Option<u64>,
}

impl Regs {
    pub fn sp(&self) -> u64 {
        self.dwarf()[DWARF_SP]
    }
}
