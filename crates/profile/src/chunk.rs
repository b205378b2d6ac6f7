//! The framing of the file: a header, then checksummed, compressed chunks.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::footprint;
use crate::wire::Omitted;

pub const MAGIC: [u8; 8] = *b"WHYSLOW\0";
/// The version of the framing. New kinds of chunk and new fields do not change it.
pub const FORMAT_VERSION: u32 = 1;

pub const FACTS: u16 = 1;
pub const SAMPLES: u16 = 2;
pub const EVENT_SAMPLES: u16 = 3;
/// The version of the kinds above.
pub const CHUNK_VERSION: u16 = 1;

const HEADER_BYTES: usize = 8;
/// A recorder writes several times a second, so its chunks are far smaller.
const MAX_PAYLOAD_BYTES: u64 = 256 << 20;

/// Recordings unpack to a few times their size, and a file that is made to exhaust memory to a thousand times.
const MAX_RATIO: u64 = 100;
const USUAL_RATIO: usize = 4;
const FREE_BYTES: u64 = 4 << 20;
const FREE_BYTES_IN_MEMORY: u64 = 64 << 20;

/// The bytes that a file may still unpack to, and then take in memory. Each chunk adds in proportion to its size.
pub struct Allowance {
    unpacked: u64,
    in_memory: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { unpacked: FREE_BYTES, in_memory: FREE_BYTES_IN_MEMORY }
    }
}

impl Allowance {
    /// For a chunk that is to draw on no other's.
    pub const NONE: Self = Self { unpacked: 0, in_memory: 0 };

    pub fn add(&mut self, other: Self) {
        self.unpacked += other.unpacked;
        self.in_memory += other.in_memory;
    }
}

pub struct Chunk {
    pub kind: u16,
    pub version: u16,
    /// With the header, which is `HEADER_BYTES` long.
    bytes: Vec<u8>,
}

/// Why no chunk could be read.
pub enum ChunkError {
    Cut,
    Damaged,
    Inflated,
    Io(io::Error),
}

impl Chunk {
    /// Appends a chunk to `out`.
    pub fn encode(kind: u16, payload: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(5));
        encoder.write_all(payload)?;
        let compressed = encoder.finish()?;
        let start = out.len();
        out.extend(kind.to_le_bytes());
        out.extend(CHUNK_VERSION.to_le_bytes());
        out.extend(u32::try_from(compressed.len()).map_err(io::Error::other)?.to_le_bytes());
        out.extend(compressed);
        let checksum = crc32fast::hash(&out[start..]);
        out.extend(checksum.to_le_bytes());
        Ok(())
    }

    /// `None` at the end of the input.
    pub fn read(input: &mut impl Read) -> Result<Option<Self>, ChunkError> {
        let mut bytes = Vec::new();
        input.take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(ChunkError::Io)?;
        let [k0, k1, v0, v1, l0, l1, l2, l3] = bytes[..] else {
            return if bytes.is_empty() { Ok(None) } else { Err(ChunkError::Cut) };
        };
        let rest = u64::from(u32::from_le_bytes([l0, l1, l2, l3])) + 4;
        if rest > MAX_PAYLOAD_BYTES {
            return Err(ChunkError::Damaged);
        }
        bytes.reserve(rest.min(FREE_BYTES) as usize);
        if input.take(rest).read_to_end(&mut bytes).map_err(ChunkError::Io)? as u64 != rest {
            return Err(ChunkError::Cut);
        }
        let (covered, checksum) = bytes.split_at(bytes.len() - 4);
        if crc32fast::hash(covered).to_le_bytes() != checksum {
            return Err(ChunkError::Damaged);
        }
        let (kind, version) = (u16::from_le_bytes([k0, k1]), u16::from_le_bytes([v0, v1]));
        bytes.truncate(covered.len());
        Ok(Some(Self { kind, version, bytes }))
    }

    pub fn stored_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// `omitted` is of the fields of facts.
    pub fn payload(
        &self,
        omitted: Option<&Omitted>,
        allowance: &mut Allowance,
    ) -> Result<Vec<u8>, ChunkError> {
        let compressed = &self.bytes[HEADER_BYTES..];
        let earned = MAX_RATIO * compressed.len() as u64;
        allowance.unpacked += earned;
        allowance.in_memory += earned * footprint::BYTES_PER_STORED_BYTE;
        let most_bytes = allowance.unpacked.min(MAX_PAYLOAD_BYTES);
        let mut payload = Vec::with_capacity((USUAL_RATIO * compressed.len()).min(most_bytes as usize));
        let mut decoder = DeflateDecoder::new(compressed).take(most_bytes);
        let length = decoder.read_to_end(&mut payload).map_err(|_| ChunkError::Damaged)? as u64;
        if length == most_bytes {
            return Err(ChunkError::Inflated);
        }
        if let Some(omitted) = omitted.filter(|_| self.kind == FACTS) {
            payload = omitted.remove_from(&payload).ok_or(ChunkError::Damaged)?;
        }
        let shape = if self.kind == FACTS { footprint::FACTS } else { footprint::COLUMNS };
        let in_memory = shape.bytes_in_memory(&payload).ok_or(ChunkError::Damaged)?;
        allowance.unpacked -= length;
        allowance.in_memory = allowance.in_memory.checked_sub(in_memory).ok_or(ChunkError::Inflated)?;
        Ok(payload)
    }
}
