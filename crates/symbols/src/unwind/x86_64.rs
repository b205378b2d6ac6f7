//! What x86-64 machine code says about a frame, where the tables say too little.

use iced_x86::{FlowControl, Mnemonic, Register};
use whyslow_isa::Arch;
use whyslow_isa::x86::{decode, sets_frame_pointer};

use super::Convention;
use super::rule::Rule;

pub(super) const CONVENTION: Convention =
    Convention { sp: 7, fp: 6, pc: 16, link: None, address_mask: u64::MAX };

/// The rule for `code` if it is the `rt_sigreturn` call that a signal handler returns to.
pub(super) fn signal_return(code: &[u8]) -> Option<Rule> {
    const GREGS_OFFSET: i64 = 40;
    // r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip.
    const GREGS: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
    let rest = code.strip_prefix(b"\x48\xc7\xc0").or_else(|| code.strip_prefix(b"\xb8"))?;
    rest.starts_with(b"\x0f\0\0\0\x0f\x05").then(|| Rule::signal_frame(Arch::X86_64, GREGS_OFFSET, GREGS))
}

/// The bytes pushed by the time a PLT reaches `offset`. Lazy binding pushes once in a stub and once in the header.
pub(super) fn pushed_in_plt(plt: &[u8], offset: usize) -> i64 {
    let in_header = offset < 16 && plt.starts_with(b"\xff\x35");
    let pushes =
        decode(0, &plt[offset & !15..offset]).filter(|done| done.mnemonic() == Mnemonic::Push).count();
    8 * (pushes as i64 + i64::from(in_header))
}

/// How far rbp is above rsp in the body of `function`, if its prologue alone decides that.
///
/// This stands in for rbp in a blocked thread, of which the kernel shows only rsp and rip.
pub(super) fn fixed_frame_size(function: &[u8]) -> Option<u64> {
    let mut instructions = decode(0, function);
    instructions.find(sets_frame_pointer)?;
    let (mut size, mut in_prologue) = (0u64, true);
    for instruction in instructions {
        in_prologue &= instruction.flow_control() == FlowControl::Next;
        let grows = match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push | Mnemonic::Pushfq, _) => 8,
            (Mnemonic::Sub, Register::RSP) => instruction.try_immediate(1).ok()? as i64,
            (Mnemonic::Add, Register::RSP) => (instruction.try_immediate(1).ok()? as i64).wrapping_neg(),
            (Mnemonic::Lea, Register::RSP) if instruction.memory_base() == Register::RBP => 0,
            (Mnemonic::Mov, Register::RSP) if instruction.op1_register() == Register::RBP => 0,
            (_, Register::RSP) => return None,
            _ => 0,
        };
        match u64::try_from(grows) {
            Ok(1..) if !in_prologue => return None,
            Ok(bytes) => size += bytes,
            Err(_) => in_prologue = false,
        }
    }
    Some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTER: &[u8] = b"\x55\x48\x89\xe5"; // push rbp; mov rbp, rsp
    const PUSH: &[u8] = b"\x53"; // push rbx
    const RESERVE: &[u8] = b"\x48\x83\xec\x18"; // sub rsp, 24
    const CALL: &[u8] = b"\xe8\x10\0\0\0";

    #[test]
    fn a_frame_has_a_fixed_size_only_if_the_body_leaves_rsp_alone() {
        let size = |parts: &[&[u8]]| fixed_frame_size(&parts.concat());
        assert_eq!(size(&[ENTER, PUSH, RESERVE, CALL, b"\xc9\xc3"]), Some(32));
        assert_eq!(size(&[ENTER, b"\x48\x83\xc4\x80", CALL]), Some(128), "add rsp, -128");
        assert_eq!(size(&[ENTER, RESERVE, b"\x48\x29\xc4", CALL]), None, "alloca");
        assert_eq!(size(&[ENTER, b"\x48\x83\xe4\xe0", CALL]), None, "realigned");
        assert_eq!(size(&[ENTER, CALL, PUSH, CALL]), None, "an argument on the stack");
        assert_eq!(size(&[RESERVE, CALL]), None, "no frame pointer");
    }

    #[test]
    fn lazy_binding_pushes_twice() {
        let plt = b"\xff\x35\0\0\0\0\xff\x25\0\0\0\0\x0f\x1f\x40\0\xff\x25\0\0\0\0\x68\0\0\0\0\xe9\0\0\0\0";
        assert_eq!([16, 22, 27, 0, 6].map(|offset| pushed_in_plt(plt, offset)), [0, 0, 8, 8, 16]);
    }
}
