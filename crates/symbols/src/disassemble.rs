//! Machine code as text, with where each instruction can go next.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};

use crate::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction, perhaps after an indirect call.
    Next,
    Call(u64),
    Jump(u64),
    /// To this address or to the next instruction.
    Branch(u64),
    /// Through a register or a table.
    IndirectJump,
    /// A return or a trap.
    End,
}

impl Flow {
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Call(target) | Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub flow: Flow,
}

pub fn disassemble(arch: Arch, address: u64, code: &[u8]) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    match arch {
        Arch::X86_64 => x86_64(address, code)
            .map(|instruction| {
                let mut text = String::new();
                formatter.format(&instruction, &mut text);
                Instruction { address: instruction.ip(), text, flow: x86_64_flow(&instruction) }
            })
            .collect(),
        Arch::Aarch64 => aarch64(address, code)
            .map(|(address, word)| {
                let flow = aarch64_flow(address, word);
                Instruction { address, text: aarch64_text(word, flow), flow }
            })
            .collect(),
    }
}

/// Each instruction's address and flow, without the cost of its text.
pub fn flows(arch: Arch, address: u64, code: &[u8]) -> Vec<(u64, Flow)> {
    match arch {
        Arch::X86_64 => {
            x86_64(address, code).map(|instruction| (instruction.ip(), x86_64_flow(&instruction))).collect()
        }
        Arch::Aarch64 => {
            aarch64(address, code).map(|(address, word)| (address, aarch64_flow(address, word))).collect()
        }
    }
}

fn x86_64(address: u64, code: &[u8]) -> impl Iterator<Item = iced_x86::Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

fn x86_64_flow(instruction: &iced_x86::Instruction) -> Flow {
    let target = (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target());
    match (instruction.flow_control(), target) {
        (FlowControl::Call, Some(target)) => Flow::Call(target),
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (_, Some(target)) => Flow::Branch(target),
        (FlowControl::IndirectBranch, _) => Flow::IndirectJump,
        (FlowControl::Return | FlowControl::Exception, _) => Flow::End,
        _ => Flow::Next,
    }
}

fn aarch64(address: u64, code: &[u8]) -> impl Iterator<Item = (u64, u32)> {
    (0..)
        .zip(code.as_chunks().0)
        .map(move |(index, word)| (address.wrapping_add(index * 4), u32::from_le_bytes(*word)))
}

fn aarch64_flow(address: u64, word: u32) -> Flow {
    // A signed count of instructions, `bits` wide, starting at bit `low`.
    let target = |low: u32, bits: u32| {
        address.wrapping_add_signed(i64::from((word << (32 - low - bits)) as i32 >> (32 - bits)) * 4)
    };
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(target(0, 26)),
        0x94..=0x97 => Flow::Call(target(0, 26)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        0xd6 | 0xd7 if word >> 21 & 7 == 0 => Flow::IndirectJump,
        0xd6 if word >> 21 & 7 == 2 => Flow::End,
        _ => Flow::Next,
    }
}

fn aarch64_text(word: u32, flow: Flow) -> String {
    let decoded =
        yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes()));
    let text = decoded.map_or_else(|_| format!(".inst {word:#010x}"), |instruction| instruction.to_string());
    match (flow.target(), text.split_once('$')) {
        (Some(target), Some((operation, _offset))) => format!("{operation}{target:#x}"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(arch: Arch, code: &[u8], expected: &[(&str, Flow)]) {
        let instructions = disassemble(arch, 0x1000, code);
        assert_eq!(instructions.iter().map(|i| (i.text.as_str(), i.flow)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_loop_on_x86_64() {
        let expected = [("dec rdi", Flow::Next), ("jne 0x1000", Flow::Branch(0x1000)), ("ret", Flow::End)];
        check(Arch::X86_64, b"\x48\xff\xcf\x75\xfb\xc3", &expected);
    }

    #[test]
    fn a_loop_on_aarch64() {
        let code = [0xd100_0400_u32, 0xb5ff_ffe0, 0x9400_0002, 0xd65f_03c0].map(u32::to_le_bytes).concat();
        let expected = [
            ("sub x0, x0, #0x1", Flow::Next),
            ("cbnz x0, 0x1000", Flow::Branch(0x1000)),
            ("bl 0x1010", Flow::Call(0x1010)),
            ("ret", Flow::End),
        ];
        check(Arch::Aarch64, &code, &expected);
    }
}
