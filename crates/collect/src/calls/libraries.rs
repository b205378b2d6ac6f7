//! The libraries that an executable calls into.
//!
//! Those calls are probed at the executable's end, so the count misses any that a library makes itself.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_symbols::{Binary, FrameTables};

/// Reading more code than this would hold the program up for too long.
const LARGEST_SEARCHED_BYTES: u64 = 16 << 20;

pub(super) struct Library {
    binary: Arc<Binary>,
    pub exports: FxHashMap<&'static str, Range<u64>>,
    pub frames: FrameTables,
    /// The symbols that it has the loader find, its own among them.
    bound: FxHashSet<&'static str>,
    /// The exported functions that it reaches without the loader.
    reached: OnceCell<FxHashSet<u64>>,
}

impl Library {
    pub fn new(binary: &Arc<Binary>) -> Self {
        Self {
            exports: binary.exports(),
            frames: FrameTables::new(binary),
            bound: binary.bound_symbols().collect(),
            reached: OnceCell::new(),
            binary: binary.clone(),
        }
    }

    fn reached(&self) -> &FxHashSet<u64> {
        self.reached.get_or_init(|| {
            let exported: FxHashSet<_> = self.exports.values().map(|range| range.start).collect();
            let code_bytes: u64 =
                self.binary.code_sections().map(|section| section.end - section.start).sum();
            if code_bytes > LARGEST_SEARCHED_BYTES {
                return exported;
            }
            whyslow_probes::references(&self.binary).filter(|address| exported.contains(address)).collect()
        })
    }

    /// Whether this library, or one of `all`, can call the function that it exports at `address`.
    pub fn is_called_among<'a>(&self, address: u64, mut all: impl Iterator<Item = &'a Self>) -> bool {
        let names: Vec<_> =
            self.exports.iter().filter(|(_, range)| range.start == address).map(|(name, _)| name).collect();
        all.any(|library| names.iter().any(|name| library.bound.contains(*name)))
            || self.reached().contains(&address)
    }
}
