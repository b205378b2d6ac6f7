//! Finds the types of the data that misses, and the calls that allocate those types.

use std::collections::BTreeSet;
use std::time::Instant;

use whyslow_profile::{AllocatorCall, DataAccess, Field, LocationId};

use super::Namer;

/// By its symbol. A program's own wrappers are as good as what they wrap.
fn allocates(symbol: &str) -> bool {
    let starts = [
        "_Znwm",
        "_Znam",
        "mmap",
        "runtime.newobject",
        "runtime.makeslice",
        "runtime.growslice",
        "runtime.newarray",
    ];
    let words = [
        "malloc",
        "Malloc",
        "calloc",
        "Calloc",
        "realloc",
        "Realloc",
        "memalign",
        "aligned_alloc",
        "__rust_alloc",
    ];
    starts.iter().any(|start| symbol.starts_with(start))
        || words.iter().any(|word| symbol.contains(word)) && !symbol.starts_with("_ZNS")
}

impl Namer {
    pub(super) fn name_data(&mut self, location: LocationId, data: Option<u64>) -> Option<()> {
        let (module, address) = *self.addresses.get(&location)?;
        let accessed = self.modules[module as usize].resolver.as_ref()?.accessed(address, data)?;
        let field = |field: whyslow_symbols::Field| {
            Some(Field {
                offset: field.offset.try_into().ok()?,
                bytes: field.bytes.try_into().ok()?,
                name: field.name,
            })
        };
        self.accessed_types.insert(accessed.type_name.clone());
        self.tables.store.pending().facts.data_accesses.push(DataAccess {
            location,
            variable: accessed.variable,
            type_name: accessed.type_name,
            type_bytes: accessed.type_bytes.try_into().ok()?,
            field: accessed.field.and_then(field),
            fields: accessed.fields.into_iter().filter_map(field).collect(),
        });
        Some(())
    }

    /// In the functions that any stack goes through. Whatever allocates much takes some time, and so is among them.
    pub(super) fn find_allocator_calls(&mut self) {
        if self.accessed_types.is_empty() {
            return;
        }
        let deadline = self.deadline();
        let function = |(module, address): &(u32, u64)| {
            let resolver = self.modules[*module as usize]
                .resolver
                .as_ref()
                .filter(|resolver| resolver.has_read_types())?;
            resolver.symbol(*address).map(|symbol| (*module, symbol.range.start, symbol.range.end))
        };
        let mut found = Vec::new();
        for (module, start, end) in BTreeSet::from_iter(self.addresses.values().filter_map(function)) {
            // One that is left out might be the one.
            if Instant::now() > deadline {
                return;
            }
            let calls = self.modules[module as usize]
                .resolver
                .iter()
                .flat_map(|resolver| resolver.returned(start..end, allocates))
                .flatten();
            found.extend(calls.map(|mut call| {
                call.type_names.retain(|name| self.accessed_types.contains(name));
                (module, call)
            }));
        }
        found.retain(|(_, call)| !call.type_names.is_empty());
        for (module, call) in found {
            let location = self.add_location(module, call.address);
            let call = AllocatorCall { location, type_names: call.type_names, variables: call.variables };
            self.tables.store.pending().facts.allocator_calls.push(call);
        }
    }
}
