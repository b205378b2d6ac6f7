//! One decoded instruction of either architecture.

use iced_x86::{EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};

use crate::trace::AccessKind;
use crate::{Barrier, InstructionClass, aarch64, x86};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction, perhaps after a system call.
    Next,
    Call(u64),
    IndirectCall,
    Jump(u64),
    /// To this address or to the next instruction.
    Branch(u64),
    IndirectJump,
    Return,
    Trap,
}

impl Flow {
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Call(target) | Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }

    /// Whether the next instruction can follow, if only after a call has returned.
    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::IndirectCall | Self::Branch(_))
    }

    /// The [kind](crate::Description::kind) of an instruction that transfers control.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Call(_) | Self::IndirectCall => "call",
            Self::Return => "return",
            _ => "branch",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    encoding: Encoding,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    /// With the register that points to its function's stack frame.
    X86(iced_x86::Instruction, Register),
    Aarch64(u32),
}

/// `code` starts where a function does.
pub fn decode(arch: Arch, address: u64, code: &[u8]) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => {
            let has_frame = x86::decode(address, code).take(4).any(|raw| x86::sets_frame_pointer(&raw));
            let frame = if has_frame { Register::RBP } else { Register::RSP };
            x86::decode(address, code)
                .map(|raw| Instruction { address: raw.ip(), encoding: Encoding::X86(raw, frame) })
                .collect()
        }
        Arch::Aarch64 => (0..)
            .zip(code.as_chunks().0)
            .map(|(index, word)| Instruction {
                address: address.wrapping_add(index * 4),
                encoding: Encoding::Aarch64(u32::from_le_bytes(*word)),
            })
            .collect(),
    }
}

/// The call that ends at the address `end`, if the bytes `before` it can be read as one.
pub fn call_before(arch: Arch, end: u64, before: &[u8]) -> Option<Flow> {
    let flow = match (arch, before) {
        (Arch::Aarch64, _) => aarch64::flow(end.wrapping_sub(4), u32::from_le_bytes(*before.last_chunk()?)),
        (_, &[.., 0xe8, a, b, c, d]) => {
            Flow::Call(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
        }
        _ => (0..before.len()).find_map(|start| {
            let call = x86::decode(0, &before[start..]).next()?;
            (call.is_call_near_indirect() && start + call.len() == before.len()).then_some(Flow::IndirectCall)
        })?,
    };
    matches!(flow, Flow::Call(_) | Flow::IndirectCall).then_some(flow)
}

/// The predicates know only x86-64, and are false for AArch64.
impl Instruction {
    pub fn flow(&self) -> Flow {
        match &self.encoding {
            Encoding::X86(raw, _) => x86::flow(raw),
            Encoding::Aarch64(word) => aarch64::flow(self.address, *word),
        }
    }

    pub fn text(&self) -> String {
        match &self.encoding {
            Encoding::X86(raw, _) => x86::text(raw),
            Encoding::Aarch64(word) => aarch64::text(*word, self.flow()),
        }
    }

    fn is(&self, test: impl FnOnce(&iced_x86::Instruction) -> bool) -> bool {
        matches!(&self.encoding, Encoding::X86(raw, _) if test(raw))
    }

    pub fn is_atomic(&self) -> bool {
        self.is(|raw| Barrier::of(raw) == Barrier::Locked)
    }

    pub fn is_pause(&self) -> bool {
        self.is(|raw| Barrier::of(raw) == Barrier::Pause)
    }

    /// Of a function or of the kernel.
    pub fn is_call(&self) -> bool {
        self.is(|raw| matches!(raw.flow_control(), FlowControl::Call | FlowControl::IndirectCall))
    }

    /// `rep movs` or `rep stos`.
    pub fn is_block_move(&self) -> bool {
        self.is(|raw| {
            raw.is_string_instruction()
                && raw.has_rep_prefix()
                && x86::starts_with_any(x86::mnemonic(raw), "movs stos")
        })
    }

    fn uses_vectors(&self) -> bool {
        self.is(|raw| x86::registers(raw).any(Register::is_vector_register))
    }

    /// Also a division or a square root: whatever denormal numbers slow down.
    pub fn is_float_multiply(&self) -> bool {
        use InstructionClass::{FloatMultiply, FusedMultiply};
        let multiplies =
            |class: InstructionClass| matches!(class, FloatMultiply | FusedMultiply) || class.divides();
        self.uses_vectors() && self.is(|raw| multiplies(InstructionClass::of(raw)))
    }

    /// Whether its main cost is to load or store a variable in the stack frame.
    pub fn is_frame_access(&self) -> bool {
        let Encoding::X86(raw, frame) = &self.encoding else { return false };
        [*frame, Register::RSP].contains(&raw.memory_base())
            && raw.memory_index() == Register::None
            && x86::has_memory_operand(raw)
            && raw.mnemonic() != Mnemonic::Lea
            && !(self.is_atomic() || self.is_call() || self.is_float_multiply())
    }

    /// For a frame access: the variable's offset, and whether it is only written.
    pub fn frame_slot(&self) -> Option<(u64, bool)> {
        let Encoding::X86(raw, _) = &self.encoding else { return None };
        let stores = || raw.op0_kind() == OpKind::Memory && x86::mnemonic(raw).contains("mov");
        self.is_frame_access().then(|| (raw.memory_displacement64(), stores()))
    }

    /// The general registers that it reads, and those that it writes, as bits. The stack's and the frame's are left out.
    pub fn registers_used(&self) -> [u16; 2] {
        let Encoding::X86(raw, frame) = &self.encoding else { return [0; 2] };
        let mut masks = [0; 2];
        for used in InstructionInfoFactory::new().info(raw).used_registers() {
            let (register, kind) = (used.register().full_register(), AccessKind::of(used.access()));
            if register.is_gpr() && ![*frame, Register::RSP].contains(&register) {
                masks[0] |= u16::from(kind.reads()) << register.number();
                masks[1] |= u16::from(kind.writes()) << register.number();
            }
        }
        masks
    }

    /// Whether it copies or rearranges a vector, other than to spill or reload it.
    pub fn is_vector_move(&self) -> bool {
        const MOVES: &str = "mov pbroadcast punpck pshuf palignr";
        self.uses_vectors()
            && self.is(|raw| x86::starts_with_any(x86::mnemonic(raw).trim_start_matches('v'), MOVES))
            && !self.is_frame_access()
    }

    /// Any other use of a vector register.
    pub fn is_vector_work(&self) -> bool {
        self.uses_vectors() && !self.is_vector_move() && !self.is_frame_access()
    }

    /// As `x86::mnemonic` has it. Empty for AArch64.
    pub fn mnemonic(&self) -> &'static str {
        if let Encoding::X86(raw, _) = &self.encoding { x86::mnemonic(raw) } else { "" }
    }

    /// A compiler uses these only if it may count on x86-64-v3, or nearly.
    pub fn needs_avx(&self) -> bool {
        self.is(|raw| raw.encoding() != EncodingKind::Legacy)
    }

    /// The number that it has built in as its last operand.
    pub fn constant(&self) -> Option<u64> {
        let Encoding::X86(raw, _) = &self.encoding else { return None };
        raw.try_immediate(raw.op_count().checked_sub(1)?).ok()
    }

    /// One of r12 to r15, or a vector register past the eighth. A compiler reaches for those only when it keeps
    /// variables in registers.
    pub fn uses_high_register(&self) -> bool {
        let is_high = |register: Register| match register.full_register() {
            full if full.is_gpr() => full.number() >= 12,
            full => full.is_vector_register() && full.number() >= 8,
        };
        self.is(|raw| x86::registers(raw).chain([raw.memory_base()]).any(is_high))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(arch: Arch, code: &[u8], expected: &[(&str, Flow)]) {
        let found: Vec<_> = decode(arch, 0x1000, code).iter().map(|i| (i.text(), i.flow())).collect();
        assert_eq!(Vec::from_iter(found.iter().map(|(text, flow)| (text.as_str(), *flow))), expected);
    }

    #[test]
    fn calls_are_recognized_from_behind() {
        let x86 = |before: &[u8]| call_before(Arch::X86_64, 100, before);
        assert_eq!(x86(b"\x90\xe8\xfb\xff\xff\xff"), Some(Flow::Call(95)));
        assert_eq!((x86(b"\x90\x41\xff\xd4"), x86(&[0x90; 8])), (Some(Flow::IndirectCall), None));
        // bl, blr, ret
        let words = [0x97ff_fffe_u32, 0xd63f_0020, 0xd65f_03c0];
        let calls = words.map(|word| call_before(Arch::Aarch64, 100, &word.to_le_bytes()));
        assert_eq!(calls, [Some(Flow::Call(88)), Some(Flow::IndirectCall), None]);
    }

    fn answers(code: &[u8], question: fn(&Instruction) -> bool) -> Vec<bool> {
        decode(Arch::X86_64, 0, code).iter().map(question).collect()
    }

    #[test]
    fn rbp_is_a_frame_only_once_it_is_set_up() {
        // mov rbp, rsp; mov eax, [rbp - 4]; lock inc dword [rdi]; rep movsb
        let code = b"\x48\x89\xe5\x8b\x45\xfc\xf0\xff\x07\xf3\xa4";
        assert_eq!(answers(code, Instruction::is_frame_access), [false, true, false, false]);
        assert_eq!(answers(code, Instruction::is_atomic), [false, false, true, false]);
        assert_eq!(answers(code, Instruction::is_block_move), [false, false, false, true]);
        assert_eq!(answers(b"\x8b\x45\xfc", Instruction::is_frame_access), [false]);
    }

    #[test]
    fn a_spill_from_a_high_vector_register_shows_optimized_code() {
        // vmovdqa [rsp], ymm9; vmovdqa [rsp], ymm1; mov r13b, al; mov r11b, al
        let code = b"\xc5\x7d\x7f\x0c\x24\xc5\xfd\x7f\x0c\x24\x41\x88\xc5\x41\x88\xc3";
        assert_eq!(answers(code, Instruction::uses_high_register), [true, false, true, false]);
    }

    #[test]
    fn registers_and_slots_are_told_apart() {
        // mov eax, [rsp + 8]; add ebx, eax; mov [rsp + 16], ebx
        let code = decode(Arch::X86_64, 0, b"\x8b\x44\x24\x08\x01\xc3\x89\x5c\x24\x10");
        assert_eq!(Vec::from_iter(code.iter().map(Instruction::registers_used)), [[0, 1], [9, 8], [8, 0]]);
        assert_eq!(
            Vec::from_iter(code.iter().map(Instruction::frame_slot)),
            [Some((8, false)), None, Some((16, true))]
        );
    }

    #[test]
    fn a_loop_on_x86_64() {
        let expected = [("dec rdi", Flow::Next), ("jne 0x1000", Flow::Branch(0x1000)), ("ret", Flow::Return)];
        check(Arch::X86_64, b"\x48\xff\xcf\x75\xfb\xc3", &expected);
    }

    #[test]
    fn a_loop_on_aarch64() {
        let code = [0xd100_0400_u32, 0xb5ff_ffe0, 0x9400_0002, 0xd65f_03c0].map(u32::to_le_bytes).concat();
        let expected = [
            ("sub x0, x0, #0x1", Flow::Next),
            ("cbnz x0, 0x1000", Flow::Branch(0x1000)),
            ("bl 0x1010", Flow::Call(0x1010)),
            ("ret", Flow::Return),
        ];
        check(Arch::Aarch64, &code, &expected);
    }
}
