//! Takes little-endian fields off the front of a record.

#[derive(Clone, Copy)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// `count` comes from the input, so it may be anything.
    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.take(usize::try_from(count).ok()?.checked_mul(8)?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// What remains, up to a NUL.
    pub fn c_string(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.c_string()).into_owned()
    }

    /// A length, and text that is padded to it.
    pub fn counted_text(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(Input(self.take(length as usize)?).text())
    }

    /// A record's kind, `misc` flags and size.
    pub fn header(&mut self) -> Option<(u32, u16, usize)> {
        Some((self.u32()?, self.u16()?, self.u16()?.into()))
    }
}

pub(super) fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u64> + Clone + '_ {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}
