//! What AArch64 machine code says about a frame, where the tables say too little.

use whyslow_isa::Arch;

use super::Convention;
use super::rule::Rule;
use crate::u32_at;

pub(super) const CONVENTION: Convention =
    Convention { sp: 31, fp: 29, pc: 32, link: Some(30), address_mask: (1 << 48) - 1 };

/// The rule for `code` if it is the `rt_sigreturn` call that a signal handler returns to.
pub(super) fn signal_return(code: &[u8]) -> Option<Rule> {
    const MOV_X8_139: u32 = 0xd280_1168;
    const SVC_0: u32 = 0xd400_0001;
    // Past the siginfo, the head of the ucontext, and the fault address.
    const REGS_OFFSET: i64 = 128 + 176 + 8;
    ((u32_at(code, 0)?, u32_at(code, 4)?) == (MOV_X8_139, SVC_0))
        .then(|| Rule::signal_frame(Arch::Aarch64, REGS_OFFSET, 0..=CONVENTION.pc))
}
