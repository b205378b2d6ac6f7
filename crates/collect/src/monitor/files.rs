//! Reads the kernel's small text files again and again, at little cost.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

/// The sampler needs the other descriptors.
const DESCRIPTOR_RATIO: u64 = 32;
const MOST_OPEN: u64 = 512;

/// A file that cannot be read is empty.
pub trait Files {
    /// For a file that is written in one piece, so that a short read is all of it.
    fn read(&mut self, path: &str) -> &str;

    /// For a file that comes a page at a time.
    fn read_table(&mut self, path: &str) -> &str {
        self.read(path)
    }

    /// Closes the files in a folder that is gone.
    fn forget(&mut self, _folder: &str) {}
}

pub(super) struct OpenFiles {
    open: FxHashMap<String, File>,
    most_open: usize,
    buffer: Vec<u8>,
}

impl OpenFiles {
    pub fn new(file_limit: u64) -> Self {
        let most_open = (file_limit / DESCRIPTOR_RATIO).min(MOST_OPEN) as usize;
        Self { open: FxHashMap::default(), most_open, buffer: vec![0; 16 << 10] }
    }

    fn read_until(&mut self, path: &str, is_one_piece: bool) -> &str {
        let opened = self.open.remove_entry(path).or_else(|| Some((path.to_owned(), File::open(path).ok()?)));
        let Some((path, file)) = opened else { return "" };
        let mut length = 0;
        loop {
            let Ok(more) = file.read_at(&mut self.buffer[length..], length as u64) else { return "" };
            length += more;
            if length == self.buffer.len() {
                self.buffer.resize(2 * length, 0);
            } else if more == 0 || is_one_piece {
                break;
            }
        }
        if self.open.len() < self.most_open {
            self.open.insert(path, file);
        }
        // A thread's name may be anything.
        if !self.buffer[..length].is_ascii() {
            self.buffer[..length].iter_mut().for_each(|byte| *byte &= 0x7f);
        }
        std::str::from_utf8(&self.buffer[..length]).unwrap_or_default()
    }
}

impl Files for OpenFiles {
    fn read(&mut self, path: &str) -> &str {
        self.read_until(path, true)
    }

    fn read_table(&mut self, path: &str) -> &str {
        self.read_until(path, false)
    }

    fn forget(&mut self, folder: &str) {
        self.open.retain(|path, _| !path.starts_with(folder));
    }
}

/// The number on the line that starts with each key, which blanks or a colon follow.
pub(super) fn fields<const N: usize>(text: &str, keys: [&str; N]) -> [Option<u64>; N] {
    keys.map(|key| {
        let starts = text.match_indices(key).filter(|(at, _)| *at == 0 || text.as_bytes()[at - 1] == b'\n');
        let rest =
            starts.map(|(at, _)| &text[at + key.len()..]).find(|rest| rest.starts_with([' ', ':', '\t']))?;
        rest.trim_start_matches([' ', ':', '\t']).split_ascii_whitespace().next()?.parse().ok()
    })
}

/// The first `N` words of a line, with 0 for those that are missing or no numbers.
pub(super) fn numbers<const N: usize>(line: &str) -> [u64; N] {
    let mut words = line.split_ascii_whitespace();
    std::array::from_fn(|_| words.next().and_then(|word| word.parse().ok()).unwrap_or(0))
}

#[test]
fn a_key_is_a_whole_word_at_the_start_of_a_line() {
    let text = "thp_pgfault 1\npgfaults 2\npgfault 3\nVmRSS:\t  40 kB\nnr_switches    :    5\n";
    assert_eq!(
        fields(text, ["pgfault", "VmRSS", "nr_switches", "VmSwap"]),
        [Some(3), Some(40), Some(5), None]
    );
}
