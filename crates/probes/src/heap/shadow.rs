//! Finds the live block that an address lies in, from outside its process.

use whyslow_sys::{Pid, memory};

use super::SITE_BITS;

const CHUNK_BITS: u32 = 26;
const BLOCK_BYTES: u64 = 16;

/// One of a chunk's arrays, which has an entry for each `1 << granule_bits` bytes.
#[derive(Clone, Copy)]
struct Level {
    offset: u64,
    granule_bits: u32,
    entry_bytes: u64,
    /// How far before an address its block can start.
    reach: u64,
    /// Of its blocks' addresses, beyond a granule's.
    alignment: u64,
}

const SMALL: Level = Level { offset: 0, granule_bits: 4, entry_bytes: 4, reach: 1 << 10, alignment: 0 };
const ODD_SMALL: Level = Level { offset: SMALL.end(), alignment: 8, ..SMALL };
const MEDIUM: Level = Level {
    offset: ODD_SMALL.end(),
    granule_bits: 10,
    entry_bytes: BLOCK_BYTES,
    reach: 1 << 20,
    alignment: 0,
};
const LARGE: Level = Level { offset: MEDIUM.end(), granule_bits: 20, reach: 64 << 30, ..MEDIUM };

impl Level {
    const fn end(self) -> u64 {
        self.offset + (self.entry_bytes << (CHUNK_BITS - self.granule_bits))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shadow {
    pub pid: Pid,
    pub(super) chunks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapBlock {
    pub start: u64,
    pub bytes: u64,
    /// For `Ledger::site`.
    pub site: usize,
}

impl Shadow {
    pub fn block_at(&self, address: u64) -> Option<HeapBlock> {
        let holds = |block: &HeapBlock| address - block.start < block.bytes;
        [SMALL, ODD_SMALL, MEDIUM, LARGE]
            .into_iter()
            .find_map(|level| self.last_block(level, address).filter(holds))
    }

    /// The last of a level's blocks to start at or before `address`.
    fn last_block(&self, level: Level, address: u64) -> Option<HeapBlock> {
        let lowest = address.saturating_sub(level.reach);
        let indices = lowest >> CHUNK_BITS..(address >> CHUNK_BITS) + 1;
        let chunks =
            self.read(self.chunks.wrapping_add(8 * indices.start), 8 * (indices.end - indices.start))?;
        let in_chunk = |(chunk, index): (u64, u64)| {
            let base = index << CHUNK_BITS;
            let [first, last] = [lowest.max(base), address.min(base + (1 << CHUNK_BITS) - 1)]
                .map(|at| (at - base) >> level.granule_bits);
            let entries = self.read(
                chunk.wrapping_add(level.offset + first * level.entry_bytes),
                (last + 1 - first) * level.entry_bytes,
            )?;
            entries.chunks_exact(level.entry_bytes as usize).enumerate().rev().find_map(|(number, entry)| {
                let (start, word) = match entry.as_chunks().0 {
                    [start, word] => (u64::from_le_bytes(*start), u64::from_le_bytes(*word)),
                    _ => (
                        base + ((first + number as u64) << level.granule_bits) + level.alignment,
                        u32::from_le_bytes(entry.try_into().ok()?).into(),
                    ),
                };
                (word != 0 && (1..=address).contains(&start)).then_some(HeapBlock {
                    start,
                    bytes: word >> SITE_BITS,
                    site: word as usize % (1 << SITE_BITS),
                })
            })
        };
        let chunks =
            chunks.as_chunks().0.iter().map(|chunk| u64::from_le_bytes(*chunk)).rev().zip(indices.rev());
        chunks.filter(|(chunk, _)| *chunk != 0).find_map(in_chunk)
    }

    fn read(&self, address: u64, bytes: u64) -> Option<Vec<u8>> {
        let mut buffer = vec![0; bytes as usize];
        (memory::read(self.pid, address, &mut buffer).ok()? == buffer.len()).then_some(buffer)
    }
}
