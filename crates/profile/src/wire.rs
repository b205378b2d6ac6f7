//! Looks into stored messages without decoding them.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// Takes a field off the front: its tag, and its contents if it has a length. `None` if it is damaged.
pub(crate) fn next_field<'a>(stored: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    let (tag, kind) = decode_key(stored).ok()?;
    let length = match kind {
        WireType::Varint => decode_varint(stored).ok().map(|_| 0)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => decode_varint(stored).ok()?,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    let contents = stored.split_off(..usize::try_from(length).ok()?)?;
    Some((tag, (kind == WireType::LengthDelimited).then_some(contents)))
}

/// By tag, the fields to leave out: all of one, or if its own list has entries, those fields of it.
pub(crate) struct Omitted(pub &'static [(u32, Omitted)]);

impl Omitted {
    /// `None` if it is no message.
    pub fn remove_from(&self, mut stored: &[u8]) -> Option<Vec<u8>> {
        let mut kept = Vec::with_capacity(stored.len());
        while !stored.is_empty() {
            let before = stored;
            let (tag, contents) = next_field(&mut stored)?;
            match self.0.iter().find(|(omitted, _)| *omitted == tag) {
                None => kept.extend_from_slice(&before[..before.len() - stored.len()]),
                Some((_, Omitted([]))) => {}
                Some((_, inside)) => {
                    let rest = inside.remove_from(contents?)?;
                    encode_key(tag, WireType::LengthDelimited, &mut kept);
                    encode_varint(rest.len() as u64, &mut kept);
                    kept.extend(rest);
                }
            }
        }
        Some(kept)
    }
}
