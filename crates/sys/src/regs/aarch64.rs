use super::{DwarfRegs, Regs};

pub const DWARF_COUNT: usize = 33;
pub const DWARF_SP: usize = 31;
pub const SYSCALL_INSTRUCTION: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
/// Whether the first argument of a system call can still be read once the call has returned.
pub const FIRST_ARG_SURVIVES: bool = false;

/// x0 to x30, sp and pc, in perf's numbering.
pub(crate) const PERF_MASK: u64 = (1 << 33) - 1;

impl Regs {
    pub fn pc(&self) -> u64 {
        self.raw.pc
    }

    pub fn dwarf(&self) -> DwarfRegs {
        let mut all = [0; DWARF_COUNT];
        all[..31].copy_from_slice(&self.raw.regs);
        all[31] = self.raw.sp;
        all[32] = self.raw.pc;
        all
    }

    pub fn args(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.raw.regs[index])
    }

    pub fn result(&self) -> i64 {
        self.raw.regs[0] as i64
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.raw.pc = pc;
    }

    pub fn set_result(&mut self, result: i64) {
        self.raw.regs[0] = result as u64;
    }

    /// Whether the thread runs 64-bit code. The registers of any other fail to read.
    pub fn is_native(&self) -> bool {
        true
    }

    /// AArch64 leaves no mark of a fault in the registers.
    pub fn returns_from_fault(&self, _tid: crate::Pid) -> bool {
        false
    }

    /// The kernel forgets the call's number before a stop, so look for the instruction that made it.
    pub(crate) fn read_syscall(tid: crate::Pid, raw: &libc::user_regs_struct) -> Option<u64> {
        let mut previous = [0; 4];
        let read = crate::memory::read(tid, raw.pc.wrapping_sub(4), &mut previous);
        (read.is_ok() && previous == SYSCALL_INSTRUCTION).then_some(raw.regs[8])
    }
}
