//! What AArch64 machine code says about a frame, where the tables say too little.

use whyslow_isa::Arch;

use super::rule::Rule;
use super::{Call, Convention};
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

/// The call that ends with these bytes.
pub(super) fn call_before(bytes: [u8; 8]) -> Option<Call> {
    match u32_at(&bytes, 4)? {
        bl if bl >> 26 == 0b10_0101 => Some(Call::Direct(i64::from((bl << 6) as i32 >> 4) - 4)),
        // blr, with or without pointer authentication.
        blr if blr & 0xfeff_f000 == 0xd63f_0000 => Some(Call::Indirect),
        _ => None,
    }
}

#[test]
fn calls_are_recognized_from_behind() {
    let call = |word: u32| call_before((u64::from(word) << 32).to_le_bytes());
    assert_eq!(call(0x97ff_fffe), Some(Call::Direct(-12)));
    assert_eq!(call(0xd63f_0020), Some(Call::Indirect));
    assert_eq!(call(0xd65f_03c0), None, "ret");
}
