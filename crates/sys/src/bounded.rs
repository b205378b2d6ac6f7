//! Reads a whole input, or refuses it as too long.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

fn too_long(most_bytes: u64) -> io::Error {
    let size = match most_bytes {
        ..0x10_0000 => format!("{} KiB", most_bytes >> 10),
        _ => format!("{} MiB", most_bytes >> 20),
    };
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is longer than {size}, the most that is read"))
}

pub fn read(input: impl Read, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = input.take(most_bytes + 1).read_to_end(&mut bytes)?;
    if length as u64 > most_bytes { Err(too_long(most_bytes)) } else { Ok(bytes) }
}

/// A regular file is refused by its size, before any of it is read.
pub fn read_file(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > most_bytes { Err(too_long(most_bytes)) } else { read(file, most_bytes) }
}

#[test]
fn nothing_is_cut_short_in_silence() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let length = |size: u64, most_bytes: u64| {
        file.as_file().set_len(size).unwrap();
        read_file(file.path(), most_bytes).map(|bytes| bytes.len()).map_err(|error| error.kind())
    };
    assert_eq!(length(2048, 2048), Ok(2048));
    assert_eq!(length(1 << 36, 1 << 35), Err(io::ErrorKind::FileTooLarge));
    assert!(read(io::repeat(0), 2048).unwrap_err().to_string().contains("longer than 2 KiB"));
}
