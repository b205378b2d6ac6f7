//! The running kernel's function names.

use std::cell::OnceCell;
use std::fmt::Write;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use whyslow_sys::cache::{self, Cache};

const CACHE_ENTRY: &str = "kernel.txt";
/// No kernel function is longer. Beyond it lies code that has no symbol, such as a BPF program.
const MAX_FUNCTION_BYTES: u64 = 1 << 18;

#[derive(Default)]
pub struct KernelSymbols {
    /// Sorted by address.
    functions: Vec<Function>,
}

struct Function {
    address: u64,
    name: String,
    /// The module, or the like, in brackets. Empty for the kernel itself.
    owner: String,
}

fn functions(table: impl BufRead) -> impl Iterator<Item = Function> {
    table.lines().map_while(Result::ok).filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
        // `__pfx_` symbols mark the padding before a function. A suffix such as `.isra.0` marks a copy of one.
        let name = name.split('.').next().filter(|name| !name.is_empty() && !name.starts_with("__pfx_"))?;
        let address =
            u64::from_str_radix(address, 16).ok().filter(|_| matches!(kind, "t" | "T" | "w" | "W"))?;
        Some(Function { address, name: name.to_owned(), owner: fields.next().unwrap_or_default().to_owned() })
    })
}

fn running_kernel() -> impl Iterator<Item = Function> {
    File::open("/proc/kallsyms").into_iter().flat_map(|file| functions(BufReader::new(file)))
}

/// Where the kernel's code starts; `None` if it hides its addresses from us. Much quicker than reading them all.
pub fn text_start() -> Option<u64> {
    running_kernel().next().map(|function| function.address).filter(|address| *address != 0)
}

/// The kernel takes a tenth of a second to list its symbols, so those that last are cached.
pub struct RunningKernel {
    text_start: u64,
    /// `None` if there is nothing to cache.
    stamp: Option<String>,
    cached: Option<&'static [u8]>,
    all: OnceCell<KernelSymbols>,
}

impl RunningKernel {
    pub fn open() -> Self {
        let (text_start, modules) = (text_start(), fs::read_to_string("/proc/modules").unwrap_or_default());
        // Each one's name, size and address, without the number of its users.
        let words = modules.lines().flat_map(|line| {
            line.split(' ')
                .enumerate()
                .filter(|(column, _)| matches!(column, 0 | 1 | 5))
                .map(|(_, word)| word)
        });
        let modules = crc32fast::hash(String::from_iter(words).as_bytes());
        let stamp = text_start.and(cache::boot_id()).map(|boot| format!("{boot} {modules:08x}"));
        let cached = stamp.as_ref().and_then(|stamp| Cache::of_user().get(CACHE_ENTRY, stamp));
        let cached = cached.map(|entry| entry.bytes);
        Self { text_start: text_start.unwrap_or(0), stamp, cached, all: OnceCell::new() }
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let read = || {
            let all = KernelSymbols::new(running_kernel());
            if let (Some(stamp), None) = (&self.stamp, self.cached) {
                Cache::of_user().put(CACHE_ENTRY, stamp, all.lasting(self.text_start).as_bytes());
            }
            all
        };
        let cached = self.cached.and_then(|lines| lasting_name(lines, address.checked_sub(self.text_start)?));
        cached.or_else(|| self.all.get_or_init(read).name(address))
    }
}

/// Searches the lines that `KernelSymbols::lasting` makes.
fn lasting_name(mut lines: &[u8], offset: u64) -> Option<&str> {
    let mut found = None;
    while !lines.is_empty() {
        let start = memchr::memrchr(b'\n', &lines[..lines.len() / 2]).map_or(0, |before| before + 1);
        let end = start + memchr::memchr(b'\n', &lines[start..])?;
        let (first, name) = str::from_utf8(&lines[start..end]).ok()?.split_once(' ')?;
        match offset.checked_sub(u64::from_str_radix(first, 16).ok()?) {
            Some(within) => (found, lines) = (Some((within, name)), &lines[end + 1..]),
            None => lines = &lines[..start],
        }
    }
    found.filter(|(within, name)| *within < MAX_FUNCTION_BYTES && !name.is_empty()).map(|(_, name)| name)
}

impl KernelSymbols {
    /// From a copy of some kernel's /proc/kallsyms.
    pub fn from_table(table: impl BufRead) -> Self {
        Self::new(functions(table))
    }

    pub fn address_of(&self, wanted: &str) -> Option<u64> {
        self.functions.iter().find(|function| function.name == wanted).map(|function| function.address)
    }

    fn new(functions: impl Iterator<Item = Function>) -> Self {
        let mut functions: Vec<_> = functions.filter(|function| function.address != 0).collect();
        functions.sort_by_key(|function| function.address);
        Self { functions }
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let before =
            &self.functions[..self.functions.partition_point(|function| function.address <= address)];
        before
            .last()
            .filter(|last| address - last.address < MAX_FUNCTION_BYTES)
            .map(|last| last.name.as_str())
    }

    /// A line for each function, with its offset: where the kernel lies in memory is its secret. The name is left out
    /// wherever other code, such as a BPF program, can appear later.
    fn lasting(&self, text_start: u64) -> String {
        let mut lines = String::new();
        for (index, function) in self.functions.iter().enumerate() {
            let Some(offset) = function.address.checked_sub(text_start) else { continue };
            let is_enclosed = self.functions.get(index + 1).is_some_and(|next| next.owner == function.owner);
            let is_generated = function.owner == "[bpf]" || function.owner.starts_with("[__builtin__");
            let name = if is_enclosed && !is_generated { function.name.as_str() } else { "" };
            let _ = writeln!(lines, "{offset:x} {name}");
        }
        lines
    }
}

#[test]
fn only_names_that_cannot_change_are_cached() {
    let table = "1000 T first\n1100 t alias\n1100 t second\n1200 T _etext\n2000 t mount\t[ext4]\n2100 t last\t[ext4]\n\
        3000 t one\t[bpf]\n3100 t two\t[bpf]\n";
    let lines = KernelSymbols::from_table(table.as_bytes()).lasting(0x1000);
    let names =
        [0, 0xff, 0x100, 0x250, 0x1010, 0x1110, 0x2010].map(|offset| lasting_name(lines.as_bytes(), offset));
    assert_eq!(names, [Some("first"), Some("first"), Some("second"), None, Some("mount"), None, None]);
    assert_eq!(lasting_name(b"0 cut", 5), None);
}

#[test]
fn an_address_belongs_to_the_function_before_it() {
    let table =
        "1000 T vfs_read\n1040 d jiffies\n10f0 t __pfx_copy\n1100 t copy.isra.0\t[ext4]\n0000 T hidden\n";
    let symbols = KernelSymbols::new(functions(table.as_bytes()));
    let names = [0x10, 0x1050, 0x1100, 0x900_0000].map(|address| symbols.name(address));
    assert_eq!(names, [None, Some("vfs_read"), Some("copy"), None]);
}
