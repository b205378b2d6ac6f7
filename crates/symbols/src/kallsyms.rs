//! The running kernel's function names.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// No kernel function is longer. Beyond it lies code that has no symbol, such as a BPF program.
const MAX_FUNCTION_BYTES: u64 = 1 << 18;

#[derive(Default)]
pub struct KernelSymbols {
    /// Sorted by address.
    functions: Vec<(u64, String)>,
}

fn functions(table: impl BufRead) -> impl Iterator<Item = (u64, String)> {
    table.lines().map_while(Result::ok).filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
        // `__pfx_` symbols mark the padding before a function. A suffix such as `.isra.0` marks a copy of one.
        let name = name.split('.').next().filter(|name| !name.is_empty() && !name.starts_with("__pfx_"))?;
        matches!(kind, "t" | "T" | "w" | "W")
            .then_some((u64::from_str_radix(address, 16).ok()?, name.to_owned()))
    })
}

fn running_kernel() -> impl Iterator<Item = (u64, String)> {
    File::open("/proc/kallsyms").into_iter().flat_map(|file| functions(BufReader::new(file)))
}

/// Where the kernel's code starts; `None` if it hides its addresses from us. Much quicker than `read`.
pub fn text_start() -> Option<u64> {
    running_kernel().next().map(|(address, _)| address).filter(|address| *address != 0)
}

impl KernelSymbols {
    pub fn read() -> Self {
        Self::new(running_kernel())
    }

    /// From a copy of some kernel's /proc/kallsyms.
    pub fn from_table(table: impl BufRead) -> Self {
        Self::new(functions(table))
    }

    pub fn address_of(&self, wanted: &str) -> Option<u64> {
        self.functions.iter().find(|(_, name)| name == wanted).map(|(address, _)| *address)
    }

    fn new(functions: impl Iterator<Item = (u64, String)>) -> Self {
        let mut functions: Vec<_> = functions.filter(|(address, _)| *address != 0).collect();
        functions.sort_by_key(|(address, _)| *address);
        Self { functions }
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let (start, name) =
            self.functions[..self.functions.partition_point(|(start, _)| *start <= address)].last()?;
        (address - start < MAX_FUNCTION_BYTES).then_some(name)
    }
}

#[test]
fn an_address_belongs_to_the_function_before_it() {
    let table =
        "1000 T vfs_read\n1040 d jiffies\n10f0 t __pfx_copy\n1100 t copy.isra.0\t[ext4]\n0000 T hidden\n";
    let symbols = KernelSymbols::new(functions(table.as_bytes()));
    let names = [0x10, 0x1050, 0x1100, 0x900_0000].map(|address| symbols.name(address));
    assert_eq!(names, [None, Some("vfs_read"), Some("copy"), None]);
}
