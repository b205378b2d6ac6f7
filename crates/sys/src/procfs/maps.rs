//! /proc/PID/maps.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::Pid;

/// One range of a process's address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// 0 if no file is behind the range.
    pub inode: u64,
    pub executable: bool,
    /// A path as the process sees it, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
}

impl Mapping {
    fn path_from(name: &[u8]) -> PathBuf {
        OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let (permissions, offset, _device, inode) = (text()?, text()?, text()?, text()?);
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            file_offset: hex(offset)?,
            inode: inode.parse().ok()?,
            executable: permissions.contains('x'),
            path: Self::path_from(fields.next().unwrap_or_default().trim_ascii_start()),
        })
    }
}

/// The address space of thread `tid`, in order of address.
pub fn mappings(tid: Pid) -> io::Result<Vec<Mapping>> {
    Ok(fs::read(format!("/proc/{tid}/maps"))?
        .split(|byte| *byte == b'\n')
        .filter_map(Mapping::parse)
        .collect())
}

/// The mappings of which most that is in memory is in huge pages.
pub fn huge_page_mappings(tid: Pid) -> io::Result<Vec<Range<u64>>> {
    Ok(mostly_huge(&fs::read(format!("/proc/{tid}/smaps"))?))
}

/// The same from the text of /proc/PID/smaps.
pub fn mostly_huge(smaps: &[u8]) -> Vec<Range<u64>> {
    let (mut found, mut current, mut resident_kib) = (Vec::new(), 0..0, 0);
    for line in smaps.split(|byte| *byte == b'\n') {
        let text = String::from_utf8_lossy(line);
        let mut words = text.split_whitespace();
        match (words.next(), words.next().and_then(|kib| kib.parse::<u64>().ok())) {
            (Some("Rss:"), Some(kib)) => resident_kib = kib,
            (Some("KernelPageSize:"), Some(2048..)) => found.push(current.clone()),
            (Some("AnonHugePages:"), Some(kib)) if kib > resident_kib / 2 => found.push(current.clone()),
            _ => current = Mapping::parse(line).map_or(current, |mapping| mapping.start..mapping.end),
        }
    }
    found
}

#[test]
fn huge_pages_are_found() {
    let entry = |range: &str, huge: u32| {
        format!("{range} rw-p 00000000 00:00 0 \nRss: 6000 kB\nAnonHugePages: {huge} kB\n")
    };
    let smaps = [entry("10-20", 2048), entry("30-40", 4096), entry("50-60", 6000)].concat();
    assert_eq!(mostly_huge(smaps.as_bytes()), [0x30..0x40, 0x50..0x60]);
    assert_eq!(mostly_huge(b"AnonHugePages: 18446744073709551615 kB").len(), 1);
}

#[test]
fn paths_keep_spaces_and_odd_bytes() {
    let mapping = Mapping::parse(b"1000-3000 r-xp 00002000 fe:01 77     /my app/\xff.so (deleted)").unwrap();
    assert_eq!(
        (mapping.start, mapping.end, mapping.file_offset, mapping.inode),
        (0x1000, 0x3000, 0x2000, 77)
    );
    assert_eq!(mapping.path.as_os_str().as_bytes(), b"/my app/\xff.so");
    assert!(!Mapping::parse(b"1000-3000 rw-p 00000000 00:00 0 ").unwrap().executable);
}
