//! Names for the kernel of a perf.data file, from a symbol table of the same build.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::OnceLock;

use whyslow_symbols::kallsyms::KernelSymbols;

pub(crate) struct RecordedKernel {
    /// In the format of /proc/kallsyms.
    table: Option<PathBuf>,
    /// A symbol, and the address that it had in the recording.
    anchor: (String, u64),
    /// With how far the table's kernel lies from the recording's, as it moves at each boot.
    loaded: OnceLock<Option<(KernelSymbols, u64)>>,
}

impl RecordedKernel {
    pub fn new(table: Option<PathBuf>, anchor: (String, u64)) -> Self {
        Self { table, anchor, loaded: OnceLock::new() }
    }

    fn load(&self) -> Option<(KernelSymbols, u64)> {
        let symbols = KernelSymbols::from_table(BufReader::new(File::open(self.table.as_ref()?).ok()?));
        let (name, recorded) = Some(&self.anchor).filter(|(_, address)| *address != 0)?;
        let shift = symbols.address_of(name)?.wrapping_sub(*recorded);
        Some((symbols, shift))
    }

    /// The kernel's modules move on their own, so they have names only in a table from the same boot.
    pub fn name(&self, address: u64, is_core: bool) -> Option<&str> {
        let (symbols, shift) = self.loaded.get_or_init(|| self.load()).as_ref()?;
        symbols.name(address.wrapping_add(*shift)).filter(|_| is_core || *shift == 0)
    }
}
