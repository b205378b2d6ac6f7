//! Numbers and text in another process's memory.

use whyslow_sys::{Pid, memory};

/// No name or table is longer.
pub(super) const MOST_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Remote(pub Pid);

/// A copy of the start of a structure.
pub(super) struct Fields(Vec<u8>);

impl From<Vec<u8>> for Fields {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Fields {
    fn at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }

    pub fn u64(&self, offset: u64) -> Option<u64> {
        self.at(offset).map(u64::from_le_bytes)
    }

    pub fn i32(&self, offset: u64) -> Option<i32> {
        self.at(offset).map(i32::from_le_bytes)
    }

    pub fn u8(&self, offset: u64) -> Option<u8> {
        self.at(offset).map(u8::from_le_bytes)
    }
}

impl Remote {
    /// As many of them as are mapped.
    pub fn up_to(self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= MOST_BYTES).then_some(length)? as usize];
        let read = memory::read(self.0, address, &mut bytes).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    pub fn bytes(self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.up_to(address, length).filter(|bytes| bytes.len() as u64 == length)
    }

    pub fn fields(self, address: u64, length: u64) -> Option<Fields> {
        self.up_to(address, length).map(Fields)
    }

    pub fn u64(self, address: u64, offset: u64) -> Option<u64> {
        memory::read_array(self.0, address.checked_add(offset)?).ok().map(u64::from_le_bytes)
    }

    pub fn i32(self, address: u64, offset: u64) -> Option<i32> {
        memory::read_array(self.0, address.checked_add(offset)?).ok().map(i32::from_le_bytes)
    }

    pub fn u16(self, address: u64, offset: u64) -> Option<u16> {
        memory::read_array(self.0, address.checked_add(offset)?).ok().map(u16::from_le_bytes)
    }

    pub fn c_string(self, address: u64) -> Option<String> {
        Some(std::ffi::CStr::from_bytes_until_nul(&self.up_to(address, 96)?).ok()?.to_str().ok()?.into())
    }

    /// The code units of a string, which take `width` bytes each.
    pub fn units(self, address: u64, length: u64, width: u64) -> Option<Vec<u32>> {
        let bytes = self.bytes(address, length.checked_mul(width)?)?;
        let number = |unit: &[u8]| unit.iter().rev().fold(0, |code, byte| code << 8 | u32::from(*byte));
        Some(bytes.chunks_exact(width.max(1) as usize).map(number).collect())
    }
}
