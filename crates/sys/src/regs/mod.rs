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

/// The kernel's private results that mean "interrupted".
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;

/// The registers of a thread in a ptrace stop.
#[derive(Clone, Copy)]
pub struct Regs {
    pub raw: libc::user_regs_struct,
    /// The system call that the thread is entering or leaving, if any.
    pub syscall: Option<u64>,
}

impl Regs {
    /// Whether `result` says that a signal or a stop cut the call short.
    pub fn result_is_interruption(&self) -> bool {
        self.result() == -i64::from(libc::EINTR) || RESTART_CODES.contains(&self.result())
    }

    pub fn sp(&self) -> u64 {
        self.dwarf()[DWARF_SP]
    }
}
