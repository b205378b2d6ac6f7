//! The text and flow of AArch64 instructions.

use yaxpeax_arch::{Decoder, U8Reader};

use crate::Flow;

pub fn flow(address: u64, word: u32) -> Flow {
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
        // blr, with or without pointer authentication.
        _ if word & 0xfeff_f000 == 0xd63f_0000 => Flow::IndirectCall,
        0xd6 if word >> 21 & 7 == 2 => Flow::Return,
        _ => Flow::Next,
    }
}

pub fn text(word: u32, flow: Flow) -> String {
    let decoded =
        yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes()));
    let text = decoded.map_or_else(|_| format!(".inst {word:#010x}"), |instruction| instruction.to_string());
    match (flow.target(), text.split_once('$')) {
        (Some(target), Some((operation, _offset))) => format!("{operation}{target:#x}"),
        _ => text,
    }
}
