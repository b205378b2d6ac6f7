//! Keeps translations from burst to burst, and notices when the guest's code has changed.
//!
//! A translation depends only on the address and the bytes of its block, so one cache serves all threads
//! and processes. Each page of code has a gate that closes when its bytes may have changed, or the guest stores to the
//! page. The first block to find it closed has the page compared with what was translated.

use std::collections::BTreeSet;

use iced_x86::InstructionInfoFactory;
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::trace::Block;

use super::arena::Arena;
use super::asm::Assembler;
use super::decode::{MAX_BLOCK_INSTRUCTIONS, Undecodable, decode_block};
use super::exit::{self, Exit};
use super::layout::*;
use super::pages::{PAGE_BYTES, page_of, trap_stores};
use super::search::Watch;
use super::translate::{Source, Translation, translate};
use crate::End;

const JUMP_BYTES: usize = 5;
const MAX_INSTRUCTION_BYTES: usize = 15;
// With more than any of these, the cache starts afresh before the next trace. Each stands for 64 to 96 MiB.
const MOST_CODE_BYTES: u32 = CODE_BYTES / 4 * 3;
const MOST_INSTRUCTIONS: usize = 2_000_000;
const MOST_PAGES: usize = MAX_GATES / 4;

struct CodePage {
    gate: u32,
    open: bool,
    /// The bytes that `blocks` were translated from.
    snapshot: Box<[u8]>,
    blocks: Vec<u32>,
}

pub enum Untranslated {
    /// The instruction runs into the next page, whose gate has to be open too.
    NeedsNextPage,
    Never(End),
}

pub struct CodeCache {
    pub blocks: Vec<Block>,
    pub exits: Vec<Exit>,
    /// Which of the two translations of each block is in use. Neither kind leads to the other.
    pub records_values: bool,
    /// Each block's entry point.
    entries: Vec<u32>,
    /// The current block at each guest address, without values and with them.
    by_address: FxHashMap<(u64, bool), u32>,
    pages: FxHashMap<u64, CodePage>,
    opened: FxHashSet<u64>,
    /// Entry points that lead to twins with probes, and the bytes that they had.
    diverted: Vec<(u32, [u8; JUMP_BYTES])>,
    probes: Vec<Watch>,
    code_end: u32,
    /// In all of `blocks`.
    instructions: usize,
    factory: InstructionInfoFactory,
}

impl CodeCache {
    pub fn new(arena: &mut Arena) -> Self {
        let mut cache = CodeCache {
            blocks: Vec::new(),
            exits: Vec::new(),
            records_values: false,
            entries: Vec::new(),
            by_address: FxHashMap::default(),
            pages: FxHashMap::default(),
            opened: FxHashSet::default(),
            diverted: Vec::new(),
            probes: Vec::new(),
            code_end: CODE,
            instructions: 0,
            factory: InstructionInfoFactory::new(),
        };
        let mut asm = Assembler::new(CODE);
        exit::emit(&mut asm, &mut cache.exits, Exit::Indirect);
        arena.write(CODE, asm.code());
        cache.code_end = asm.here();
        arena.set(JUMP_MISS, CODE.into());
        arena.bytes_mut(GATES, 2 * MAX_GATES).fill(0);
        arena.bytes_mut(JUMPS, (JUMP_SET_BYTES << JUMP_SET_BITS) as usize).fill(0);
        // Empty ways match a branch to address 0, which hashes to the first set.
        arena.set(JUMPS + 8, CODE.into());
        arena.set(JUMPS + 24, CODE.into());
        cache
    }

    pub fn is_crowded(&self) -> bool {
        self.code_end - CODE > MOST_CODE_BYTES
            || self.instructions > MOST_INSTRUCTIONS
            || self.pages.len() > MOST_PAGES
    }

    pub fn code_bytes(&self) -> u32 {
        self.code_end - CODE
    }

    pub fn entry(&self, address: u64) -> Option<u32> {
        self.by_address.get(&(address, self.records_values)).map(|&block| self.entries[block as usize])
    }

    pub fn is_open(&self, page: u64) -> bool {
        self.pages.get(&page).is_some_and(|page| page.open)
    }

    pub fn close(&mut self, arena: &mut Arena, page: u64) {
        if let Some(page) = self.pages.get_mut(&page) {
            page.open = false;
            arena.write(page.gate + 1, &[0]);
        }
    }

    pub fn close_all_but(&mut self, arena: &mut Arena, is_trusted: impl Fn(u64) -> bool) {
        for page in self.opened.extract_if(|page| !is_trusted(*page)).collect::<Vec<_>>() {
            self.close(arena, page);
        }
    }

    /// Retires the blocks on `page` whose bytes differ from those at `copy`, and opens its gate.
    pub fn open(&mut self, arena: &mut Arena, page: u64, copy: u32) -> Result<(), End> {
        let gate = GATES + 2 * self.pages.len() as u32;
        if self.pages.len() == MAX_GATES {
            return Err(End::BufferFull);
        }
        let current = arena.bytes(copy, PAGE_BYTES);
        let new = || CodePage { gate, open: false, snapshot: current.into(), blocks: Vec::new() };
        let known = self.pages.entry(page).or_insert_with(new);
        let mut changed = Vec::new();
        if *known.snapshot != *current {
            changed.extend(known.blocks.extract_if(.., |&mut index| {
                let block = &self.blocks[index as usize];
                let span =
                    block.address().saturating_sub(page) as usize..(block.end() - page).min(PAGE) as usize;
                known.snapshot[span.clone()] != current[span]
            }));
            known.snapshot.copy_from_slice(current);
        }
        known.open = true;
        arena.write(known.gate + 1, &[1]);
        trap_stores(arena, page);
        self.opened.insert(page);
        changed.into_iter().try_for_each(|block| self.retire(arena, block))
    }

    /// Turns a block's entry point into a branch to whatever is at its address now.
    fn retire(&mut self, arena: &mut Arena, block: u32) -> Result<(), End> {
        let (target, entry) = (self.blocks[block as usize].address(), self.entries[block as usize]);
        let mut keys = [(target, false), (target, true)].into_iter();
        let Some(key) = keys.find(|key| self.by_address.get(key) == Some(&block)) else { return Ok(()) };
        self.by_address.remove(&key);
        self.diverted.retain(|&(diverted, _)| diverted != entry);
        let jump = divert(arena, entry, self.code_end);
        let mut asm = Assembler::new(self.code_end);
        exit::emit(&mut asm, &mut self.exits, Exit::Link { target, jump });
        self.install(arena, &asm)
    }

    fn install(&mut self, arena: &mut Arena, asm: &Assembler) -> Result<(), End> {
        if asm.here() > CODE + CODE_BYTES {
            return Err(End::BufferFull);
        }
        arena.write(self.code_end, asm.code());
        self.code_end = asm.here();
        Ok(())
    }

    /// Translates the block at `address`, whose page must be open. Returns its entry point.
    pub fn add(&mut self, arena: &mut Arena, address: u64) -> Result<u32, Untranslated> {
        let index = self.blocks.len() as u32;
        let straddles = self.is_open(page_of(address).wrapping_add(PAGE));
        let Translation { asm, entry, block } = self.translate(index, address, straddles, usize::MAX, &[])?;
        self.install(arena, &asm).map_err(Untranslated::Never)?;
        for page in pages_of(&block) {
            self.pages.entry(page).and_modify(|page| page.blocks.push(index));
        }
        self.instructions += block.instructions.len();
        self.blocks.push(block);
        self.entries.push(entry);
        self.by_address.insert((address, self.records_values), index);
        self.divert_to_probes(arena, index);
        Ok(entry)
    }

    fn translate(
        &mut self,
        index: u32,
        address: u64,
        may_straddle: bool,
        max_instructions: usize,
        probes: &[Watch],
    ) -> Result<Translation, Untranslated> {
        let first = self.pages.get(&page_of(address)).ok_or(Untranslated::Never(End::UnreadableMemory))?;
        let next = self.pages.get(&page_of(address).wrapping_add(PAGE)).filter(|_| may_straddle);
        let rest = &first.snapshot[(address % PAGE) as usize..];
        let mut bytes = rest[..rest.len().min(MAX_BLOCK_INSTRUCTIONS * MAX_INSTRUCTION_BYTES)].to_vec();
        bytes.extend(next.map_or(&[][..], |next| &next.snapshot[..MAX_INSTRUCTION_BYTES]));
        let unsupported = |mnemonic| Untranslated::Never(End::Unsupported(mnemonic));
        let mut decoded = decode_block(&bytes, address, &mut self.factory).map_err(|error| match error {
            Undecodable::Truncated if next.is_none() => Untranslated::NeedsNextPage,
            Undecodable::Truncated => unsupported(iced_x86::Mnemonic::INVALID),
            Undecodable::Unsupported(mnemonic) => unsupported(mnemonic),
        })?;
        decoded.truncate(max_instructions);
        loop {
            let straddles = decoded.last().is_some_and(|d| d.instruction.next_ip() - page_of(address) > PAGE);
            let gates = [first.gate, next.map_or(0, |next| next.gate)];
            let source = Source {
                index,
                instructions: &decoded,
                bytes: &bytes,
                gates: &gates[..1 + usize::from(straddles)],
                probes,
                records_values: self.records_values,
                translated: &|target| {
                    let block = self.by_address.get(&(target, self.records_values))?;
                    Some(self.entries[*block as usize])
                },
            };
            let known_exits = self.exits.len();
            match translate(&source, self.code_end, &mut self.exits)
                .inspect_err(|_| self.exits.truncate(known_exits))
            {
                Ok(translation) => return Ok(translation),
                Err(0) => return Err(unsupported(decoded[0].instruction.mnemonic())),
                Err(position) => decoded.truncate(position),
            }
        }
    }

    /// Lets indirect branches to `target` find `entry` by themselves.
    pub fn remember_jump(&self, arena: &mut Arena, target: u64, entry: u32) {
        let target = if self.records_values { !target } else { target };
        let set = JUMPS + ((target as u32).wrapping_mul(JUMP_HASH) >> (32 - JUMP_SET_BITS)) * JUMP_SET_BYTES;
        arena.copy(set, set + 16, 16);
        arena.set(set, target);
        arena.set(set + 8, entry.into());
    }

    /// Has translated code, and any that is translated later, check the registers at these addresses.
    pub fn insert_probes(&mut self, arena: &mut Arena, probes: Vec<Watch>) {
        let pages: FxHashSet<_> = probes.iter().map(|probe| page_of(probe.rip)).collect();
        let on_pages = pages.iter().filter_map(|page| self.pages.get(page)).flat_map(|page| &page.blocks);
        let candidates: BTreeSet<u32> = on_pages.copied().collect();
        self.probes = probes;
        candidates.into_iter().for_each(|index| self.divert_to_probes(arena, index));
    }

    /// Diverts a block that holds a probe's address to a twin that has the checks.
    fn divert_to_probes(&mut self, arena: &mut Arena, index: u32) {
        let (block, entry) = (&self.blocks[index as usize], self.entries[index as usize]);
        let (address, length) = (block.address(), block.instructions.len());
        if self.probes.iter().any(|probe| (address..block.end()).contains(&probe.rip))
            && self.by_address.get(&(address, false)) == Some(&index)
            && let Ok(twin) = self.translate(index, address, true, length, &self.probes.clone())
            && self.install(arena, &twin.asm).is_ok()
        {
            let mut original = [0; JUMP_BYTES];
            original.copy_from_slice(arena.bytes(entry, JUMP_BYTES));
            self.diverted.push((entry, original));
            divert(arena, entry, twin.entry);
        }
    }

    pub fn remove_probes(&mut self, arena: &mut Arena) {
        self.probes.clear();
        for (entry, original) in self.diverted.drain(..) {
            arena.write(entry, &original);
        }
    }
}

/// The one or two pages that a block lies on.
pub fn pages_of(block: &Block) -> impl Iterator<Item = u64> + use<> {
    (page_of(block.address())..block.end()).step_by(PAGE_BYTES)
}

fn divert(arena: &mut Arena, entry: u32, to: u32) -> super::asm::JumpField {
    let mut asm = Assembler::new(entry);
    let jump = asm.jump();
    asm.aim(jump, to);
    arena.write(entry, asm.code());
    jump
}
