//! Cuts bytes into records, as they are read or as they are decompressed.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::input::Input;

pub(super) const HEADER_BYTES: usize = 8;
/// Several times the largest record, whose size has 16 bits.
const BUFFER_BYTES: usize = 256 << 10;

/// A size that no record can have: what follows cannot be found.
pub(super) struct Damaged;

/// Bytes that are not yet taken.
pub(super) struct Buffer {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn new() -> Self {
        Self { bytes: vec![0; BUFFER_BYTES].into(), start: 0, end: 0 }
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// `None` until all of it is here.
    pub fn next_record(&mut self) -> Result<Option<&[u8]>, Damaged> {
        match Input(self.rest()).header() {
            Some((.., size)) if size < HEADER_BYTES => Err(Damaged),
            Some((.., size)) if size <= self.rest().len() => {
                self.start += size;
                Ok(Some(&self.bytes[self.start - size..self.start]))
            }
            _ => Ok(None),
        }
    }

    /// Lets `write` add bytes, and returns how many it says that it did.
    fn fill(&mut self, write: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<usize> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        write(&mut self.bytes[self.end..]).inspect(|added| self.end += added)
    }

    /// Returns false at the end of the input.
    pub fn read_from(&mut self, input: &mut impl Read) -> io::Result<bool> {
        loop {
            match self.fill(|free| input.read(free)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(|added| added > 0),
            }
        }
    }

    /// Returns false if the input ends first.
    pub fn skip(&mut self, length: u64, input: &mut impl Read) -> io::Result<bool> {
        let held = length.min(self.rest().len() as u64);
        self.start += held as usize;
        Ok(io::copy(&mut input.take(length - held), &mut io::sink())? == length - held)
    }
}

/// The compressed records of a file are pieces of one zstd stream, cut with no regard for the records inside.
pub(super) struct Decompressor {
    zstd: Decoder<'static>,
    buffer: Buffer,
}

impl Decompressor {
    pub fn new() -> io::Result<Self> {
        Ok(Self { zstd: Decoder::new()?, buffer: Buffer::new() })
    }

    /// `each` may end it early.
    pub fn feed(
        &mut self,
        mut piece: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), Damaged>,
    ) -> Result<(), Damaged> {
        loop {
            let before = piece.len();
            let run = |free: &mut [u8]| {
                let status = self.zstd.run_on_buffers(piece, free)?;
                piece = &piece[status.bytes_read..];
                Ok(status.bytes_written)
            };
            if self.buffer.fill(run).map_err(|_| Damaged)? == 0 && piece.len() == before {
                return Ok(());
            }
            while let Some(record) = self.buffer.next_record()? {
                each(record)?;
            }
        }
    }
}
