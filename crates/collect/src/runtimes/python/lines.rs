//! The tables that give a line to each of a code object's instructions, in their three formats.

/// For the instruction `offset` bytes into the code. One that has no line gets that of the one before.
pub(super) fn line(minor: u8, table: &[u8], first_line: i32, offset: i64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    let pairs =
        || table.as_chunks().0.iter().map(|&[bytes, lines]| (i64::from(bytes), i64::from(lines as i8)));
    match minor {
        ..=9 => {
            for (bytes, lines) in pairs() {
                end += bytes;
                line += if end <= offset { lines } else { 0 };
            }
        }
        10 => {
            for (bytes, lines) in pairs() {
                line += if end <= offset && lines != -128 { lines } else { 0 };
                end += bytes;
            }
        }
        _ => {
            // Only an entry's first byte has its top bit set.
            for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                if end > offset {
                    break;
                }
                line += match entry[0] >> 3 & 15 {
                    form @ 10..=12 => i64::from(form - 10),
                    13 | 14 => signed(&entry[1..])?,
                    _ => 0,
                };
                end += 2 * (i64::from(entry[0] & 7) + 1);
            }
        }
    }
    line.try_into().ok()
}

/// Six bits to a byte, the lowest first, and the sign in the lowest of all.
fn signed(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    Some(if value & 1 == 1 { -(value >> 1) } else { value >> 1 })
}

#[test]
fn each_format_gives_the_same_lines() {
    // Four bytes on line 11, four on line 80, and then line 12.
    let tables: [(u8, &[u8]); 3] = [
        (9, &[0, 1, 4, 69, 4, 188]),
        (10, &[4, 1, 4, 69, 2, 188]),
        (
            11,
            &[
                0x80 | 11 << 3 | 1,
                4,
                9,
                0x80 | 13 << 3 | 1,
                0x40 | 10,
                2,
                0x80 | 14 << 3,
                0x40 | 9,
                2,
                0,
                1,
                1,
            ],
        ),
    ];
    for (minor, table) in tables {
        assert_eq!(
            [0, 2, 4, 6, 8].map(|offset| line(minor, table, 10, offset)),
            [11, 11, 80, 80, 12].map(Some),
            "3.{minor}"
        );
    }
}
