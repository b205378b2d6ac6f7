//! Names for the stubs through which a module calls other modules.
//!
//! A stub jumps through a slot that the loader fills, and the slot's relocation names the function.

use std::ops::Range;

use object::read::elf::{Rela, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};
use rustc_hash::FxHashMap;
use whyslow_isa::{Arch, x86};

use super::symtab::SymbolTable;
use super::{FunctionName, Symbol};
use crate::{Binary, u32_at};

pub(super) fn stubs(binary: &Binary, symbols: &SymbolTable) -> Vec<Symbol> {
    let mut jumps = FxHashMap::default();
    for range in binary.plt_ranges() {
        let code = binary.bytes(range.clone()).unwrap_or_default();
        match binary.arch {
            Arch::X86_64 => jumps.extend(x86_64_jumps(range.start, code)),
            Arch::Aarch64 => jumps.extend(aarch64_jumps(range.start, code)),
        }
    }
    let dynamic = binary.elf.elf_dynamic_symbol_table();
    let stub = |relocation: &elf::Rela64<LE>| {
        let range = jumps.get(&relocation.r_offset(LE))?.clone();
        let raw = match relocation.r_sym(LE, false) {
            // An indirect function, known by the code that picks its implementation.
            0 => match symbols.label_at(relocation.r_addend(LE) as u64)? {
                FunctionName::Symbol { raw, .. } => raw,
                _ => return None,
            },
            index => {
                let name =
                    dynamic.symbol(SymbolIndex(index as usize)).ok()?.name(LE, dynamic.strings()).ok()?;
                String::from_utf8_lossy(name).into()
            }
        };
        Some(Symbol { name: FunctionName::Stub(raw), range })
    };
    binary.relocations().filter_map(stub).collect()
}

/// Each slot, with the stub that jumps through it.
fn x86_64_jumps(start: u64, code: &[u8]) -> Vec<(u64, Range<u64>)> {
    let jumps = x86::decode(start, code)
        .filter(|jump| jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand());
    // Stubs are 8 or 16 bytes long, and the jump is in the first 8.
    let mut stubs: Vec<(u64, Range<u64>)> = Vec::new();
    for jump in jumps {
        let stub = jump.ip() & !7;
        if let Some((_, previous)) = stubs.last_mut() {
            previous.end = previous.end.min(stub);
        }
        stubs.push((
            jump.ip_rel_memory_address(),
            stub..stub.saturating_add(16).min(start + code.len() as u64),
        ));
    }
    stubs
}

/// As `x86_64_jumps`. A stub starts `adrp x16, page; ldr x17, [x16, offset]`.
fn aarch64_jumps(start: u64, code: &[u8]) -> Vec<(u64, Range<u64>)> {
    let stub = |offset: usize| {
        let (adrp, load) = (u32_at(code, offset)?, u32_at(code, offset + 4)?);
        let address = start + offset as u64;
        let pages = i64::from(((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11);
        let slot = (address & !0xfff).wrapping_add_signed(pages << 12) | (u64::from(load >> 10 & 0x1ff) * 8);
        (adrp & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211)
            .then_some((slot, address..address.saturating_add(16)))
    };
    (0..code.len()).step_by(4).filter_map(stub).collect()
}
