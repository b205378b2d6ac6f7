//! Decompresses parts of a binary, within limits that real ones stay far below.

use std::io::Read;

use object::{CompressedData, CompressionFormat};

/// A part may expand to this much, and this many times its own size more.
const FREE_BYTES: usize = 32 << 20;
const MAX_EXPANSION: usize = 100;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

fn most_bytes(compressed: &[u8]) -> usize {
    FREE_BYTES + compressed.len() * MAX_EXPANSION
}

/// The result is never freed.
pub(crate) fn section(section: CompressedData<'static>) -> Option<&'static [u8]> {
    if section.format == CompressionFormat::None {
        return Some(section.data);
    }
    let size = Some(section.uncompressed_size as usize).filter(|size| *size <= most_bytes(section.data))?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    // Neither decoder writes beyond the capacity.
    match section.format {
        CompressionFormat::Zlib => {
            let mut decoder = flate2::Decompress::new(true);
            let status = decoder.decompress_vec(section.data, &mut bytes, flate2::FlushDecompress::Finish);
            status.ok().filter(|status| *status == flate2::Status::StreamEnd)?;
        }
        CompressionFormat::Zstandard => {
            zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(section.data, &mut bytes).ok()?;
        }
        _ => return None,
    }
    (bytes.len() == size).then(|| &*bytes.leak())
}

pub(crate) fn xz(compressed: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), most_bytes(compressed));
    let decoder = lzma_rust2::XzReader::new_mem_limit(compressed, false, MAX_XZ_MEMORY_KIB);
    (decoder.take(most as u64).read_to_end(&mut bytes).ok()? < most).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_section_is_no_larger_than_it_says_or_than_the_limit() {
        let expanded = |real: usize, stated: usize| {
            let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
            zlib.write_all(&vec![0; real]).unwrap();
            let forms = [
                (CompressionFormat::Zlib, zlib.finish().unwrap()),
                (CompressionFormat::Zstandard, zstd::bulk::compress(&vec![0; real], 1).unwrap()),
            ];
            forms.map(|(format, data)| {
                let data = CompressedData { format, data: data.leak(), uncompressed_size: stated as u64 };
                section(data).map(<[u8]>::len)
            })
        };
        assert_eq!(expanded(1 << 20, 1 << 20), [Some(1 << 20); 2]);
        assert_eq!(expanded(1 << 20, 1000), [None; 2]);
        assert_eq!(expanded(1000, usize::MAX), [None; 2]);
        assert_eq!(expanded(2 * FREE_BYTES, 2 * FREE_BYTES), [None; 2]);
    }

    #[test]
    fn an_xz_bomb_is_refused() {
        let zeros = |count: usize| {
            let script = format!("head -c {count} /dev/zero | xz -0");
            std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout
        };
        if zeros(1).is_empty() {
            return whyslow_testkit::skip("there is no xz");
        }
        assert_eq!(xz(&zeros(1 << 20)), Some(vec![0; 1 << 20]));
        assert_eq!(xz(&zeros(2 * FREE_BYTES)).map(|bytes| bytes.len()), None);
    }
}
