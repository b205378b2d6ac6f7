//! HotSpot's compressed numbers, and its tables of lines.

pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    /// From Java 20 on, no byte of a number is 0.
    excess: u32,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], version: i32) -> Self {
        Self { bytes, excess: u32::from(version >= 20) }
    }

    /// Each byte from 192 up is followed by another, which counts 64 times as much.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = u32::from(*self.bytes.split_off_first()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excess)? << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|value| i64::from(value >> 1) ^ -i64::from(value & 1))
    }

    /// Each first instruction of a line, with that line.
    pub fn lines(mut self) -> Vec<(i64, i64)> {
        let next = |(index, line): &(i64, i64)| match *self.bytes.split_off_first()? {
            0 => None,
            0xff => Some((index + self.signed()?, line + self.signed()?)),
            both => Some((index + i64::from(both >> 3), line + i64::from(both & 7))),
        };
        std::iter::successors(Some((0, 0)), next).skip(1).collect()
    }
}

#[test]
fn both_encodings_give_the_same_lines() {
    assert_eq!(Stream::new(&[0xff, 0, 200, 1, 4 << 3 | 2, 0], 17).lines(), [(0, 132), (4, 134)]);
    assert_eq!(Stream::new(&[0xff, 1, 201, 2, 4 << 3 | 2, 0], 21).lines(), [(0, 132), (4, 134)]);
}
