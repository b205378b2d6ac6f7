//! A thread's registers, and their place in the arena.

use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::sync::LazyLock;

use super::arena::Arena;
use super::asm::Gpr;
use super::layout::*;

/// The status flags and the direction flag.
pub const GUEST_FLAGS: u64 = 0xcd5;
/// The interrupt flag and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;

const XMM_OFFSET: usize = 160;
const FEATURES_OFFSET: u32 = 512;
const HEADER_END: usize = 576;

// The parts of an XSAVE area, by their bit numbers.
const SSE: usize = 1;
const YMM_UPPER: usize = 2;
const MASKS: usize = 5;
const ZMM_UPPER: usize = 6;
const ZMM_EXTRA: usize = 7;

/// Where each part lies in a standard XSAVE area on this processor; empty if it has no such part.
static PARTS: LazyLock<[Range<usize>; 8]> = LazyLock::new(|| {
    std::array::from_fn(|part| match part {
        0 => 0..XMM_OFFSET,
        SSE => XMM_OFFSET..XMM_OFFSET + 256,
        _ => {
            let leaf = __cpuid_count(0xd, part as u32);
            leaf.ebx as usize..(leaf.ebx + leaf.eax) as usize
        }
    })
});

/// The most that an `xsave` of the supported features touches.
pub fn xsave_bytes() -> u16 {
    PARTS.iter().map(|part| part.end).fold(HEADER_END, usize::max) as u16
}

/// Everything that user code can see of a thread, other than memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuState {
    /// In encoding order: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub gprs: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    /// A standard-format XSAVE area, as ptrace gives it.
    pub xsave: Vec<u8>,
}

impl CpuState {
    /// By MXCSR, whose flags stay set once something has raised them.
    pub(crate) fn met_denormals(&self) -> bool {
        const MXCSR_OFFSET: usize = 24;
        const DENORMAL_OPERAND: u8 = 1 << 1;
        const DENORMALS_ARE_ZERO: u8 = 1 << 6;
        self.xsave
            .get(MXCSR_OFFSET)
            .is_some_and(|low| low & (DENORMAL_OPERAND | DENORMALS_ARE_ZERO) == DENORMAL_OPERAND)
    }

    pub(super) fn write_to(&self, arena: &mut Arena) {
        for (register, &value) in self.gprs.iter().enumerate() {
            arena.set_gpr(register as Gpr, value);
        }
        arena.set(RFLAGS, self.rflags & GUEST_FLAGS | FIXED_FLAGS);
        arena.set(FS_BASE, self.fs_base);
        arena.set(GS_BASE, self.gs_base);
        arena.bytes_mut(XSAVE, XSAVE_BYTES).fill(0);
        arena.write(XSAVE, &self.xsave[..self.xsave.len().min(XSAVE_BYTES)]);
        let features = arena.get(XSAVE + FEATURES_OFFSET) & u64::from(XSAVE_FEATURES);
        arena.set(XSAVE + FEATURES_OFFSET, features);
    }

    pub(super) fn read_from(arena: &Arena, rip: u64) -> Self {
        CpuState {
            gprs: arena.gprs(),
            rip,
            rflags: arena.get(RFLAGS),
            fs_base: arena.get(FS_BASE),
            gs_base: arena.get(GS_BASE),
            xsave: arena.bytes(XSAVE, xsave_bytes().into()).to_vec(),
        }
    }

    /// The vector and mask registers end to end, with zeros for the parts that are in their initial state.
    pub fn vector_bytes(&self) -> Vec<u8> {
        let features = self.xsave.get(FEATURES_OFFSET as usize).copied().unwrap_or(0);
        let bytes_of = |part: usize| match self.xsave.get(PARTS[part].clone()) {
            Some(bytes) if features >> part & 1 != 0 => bytes.to_vec(),
            _ => vec![0; PARTS[part].len()],
        };
        [SSE, YMM_UPPER, MASKS, ZMM_UPPER, ZMM_EXTRA].into_iter().flat_map(bytes_of).collect()
    }
}

/// For each piece of a vector register: its part of the XSAVE area, its offset there, and its bytes.
fn vector_pieces(register: usize) -> impl Iterator<Item = (usize, u32, Range<usize>)> {
    let pieces: &[_] = match register {
        ..16 => &[(SSE, 0..16), (YMM_UPPER, 16..32), (ZMM_UPPER, 32..64)],
        _ => &[(ZMM_EXTRA, 0..64)],
    };
    let present = pieces.iter().filter(|(part, _)| !PARTS[*part].is_empty());
    present.map(move |(part, bytes)| (*part, (register % 16 * bytes.len()) as u32, bytes.clone()))
}

/// The guest's registers while the worker waits.
impl Arena {
    pub fn gpr(&self, register: Gpr) -> u64 {
        self.get(GPRS + 8 * u32::from(register))
    }

    pub fn gprs(&self) -> [u64; 16] {
        std::array::from_fn(|register| self.gpr(register as Gpr))
    }

    pub fn set_gpr(&mut self, register: Gpr, value: u64) {
        self.set(GPRS + 8 * u32::from(register), value);
    }

    /// The address of a part of the XSAVE area, first filled in if `xsave` skipped it for being all zeros.
    fn part(&mut self, part: usize) -> u32 {
        let (features, start) = (self.get(XSAVE + FEATURES_OFFSET), XSAVE + PARTS[part].start as u32);
        if features >> part & 1 == 0 {
            self.bytes_mut(start, PARTS[part].len()).fill(0);
            self.set(XSAVE + FEATURES_OFFSET, features | 1 << part);
        }
        start
    }

    pub fn vector(&mut self, register: usize) -> [u8; 64] {
        let mut value = [0; 64];
        for (part, offset, bytes) in vector_pieces(register) {
            let address = self.part(part) + offset;
            value[bytes.clone()].copy_from_slice(self.bytes(address, bytes.len()));
        }
        value
    }

    pub fn set_vector(&mut self, register: usize, value: &[u8; 64]) {
        for (part, offset, bytes) in vector_pieces(register) {
            let address = self.part(part) + offset;
            self.write(address, &value[bytes]);
        }
    }

    /// Reads an AVX-512 mask register and clears it, if the processor has them.
    pub fn take_mask(&mut self, register: usize) -> Option<u64> {
        let address = (!PARTS[MASKS].is_empty()).then(|| self.part(MASKS) + 8 * register as u32)?;
        let mask = self.get(address);
        self.set(address, 0);
        Some(mask)
    }
}
