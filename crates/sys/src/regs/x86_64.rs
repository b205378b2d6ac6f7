use super::{DwarfRegs, Regs};

pub const DWARF_COUNT: usize = 17;
pub const DWARF_SP: usize = 7;
pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
/// Whether the first argument of a system call can still be read once the call has returned.
pub const FIRST_ARG_SURVIVES: bool = true;

/// ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15, in perf's numbering.
pub(crate) const PERF_MASK: u64 = 0x00ff_01ff;

const RESUME_FLAG: u64 = 1 << 16;

impl Regs {
    pub fn pc(&self) -> u64 {
        self.raw.rip
    }

    pub fn dwarf(&self) -> DwarfRegs {
        let r = &self.raw;
        [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
            r.r14, r.r15, r.rip,
        ]
    }

    pub fn args(&self) -> [u64; 6] {
        let r = &self.raw;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
    }

    pub fn result(&self) -> i64 {
        self.raw.rax as i64
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.raw.rip = pc;
    }

    pub fn set_result(&mut self, result: i64) {
        self.raw.rax = result as u64;
    }

    /// Whether the thread runs 64-bit code, and so follows the conventions above.
    pub fn is_native(&self) -> bool {
        self.raw.cs == 0x33
    }

    /// Whether the thread is on its way back from a page fault.
    ///
    /// The CPU sets the resume flag when an instruction faults, but also when an interrupt lands inside a
    /// repeated string instruction. Those fault only on entering a new page.
    pub fn returns_from_fault(&self, tid: crate::Pid) -> bool {
        let repeats = || {
            let code: [u8; 4] = crate::memory::read_array(tid, self.pc()).unwrap_or_default();
            let prefixes = code.iter().take_while(|byte| matches!(byte, 0x48 | 0x66 | 0xf2 | 0xf3)).count();
            code[..prefixes].iter().any(|byte| matches!(byte, 0xf2 | 0xf3))
                && matches!(code.get(prefixes), Some(0xa4..=0xa7 | 0xaa..=0xaf))
        };
        let enters_page = |address: u64| address.wrapping_add(32) % 4096 <= 32;
        self.raw.eflags & RESUME_FLAG != 0
            && (enters_page(self.raw.rdi) || enters_page(self.raw.rsi) || !repeats())
    }

    /// The number is left over from an earlier call if a signal handler is about to start.
    pub(crate) fn read_syscall(tid: crate::Pid, raw: &libc::user_regs_struct) -> Option<u64> {
        let follows_call =
            || crate::memory::read_array(tid, raw.rip.wrapping_sub(2)).ok() == Some(SYSCALL_INSTRUCTION);
        (raw.orig_rax as i64 >= 0 && follows_call()).then_some(raw.orig_rax)
    }
}
