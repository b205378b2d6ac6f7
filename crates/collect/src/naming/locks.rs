//! Finds the locks that are held at the locations of stacks.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{CriticalSection, LocationId};
use whyslow_symbols::{LockKey, Locks, Variables};

use super::Namer;

impl Namer {
    /// The weightiest come first, since there may not be time for all.
    pub(super) fn find_critical_sections(&mut self, locations: &[LocationId]) {
        let (deadline, mut locks, mut found) = (self.deadline(), BTreeMap::new(), Vec::new());
        for location in locations.iter().take_while(|_| std::time::Instant::now() < deadline) {
            let Some(&(id, address)) = self.addresses.get(location) else { continue };
            let module = &self.modules[id as usize];
            // Its own locks are taken inside those of the program, and have no lines of the user's.
            let Some(resolver) = module.resolver.as_ref().filter(|_| !module.name.starts_with("libc.so"))
            else {
                continue;
            };
            let (locks, variables) =
                locks.entry(id).or_insert_with(|| (Locks::new(resolver), std::cell::OnceCell::new()));
            for section in locks.sections_at(address) {
                let name = match section.key {
                    LockKey::Global(address) => {
                        variables.get_or_init(|| Variables::new(resolver.binary())).name(address..address + 1)
                    }
                    _ => None,
                };
                found.push((*location, id, section, name));
            }
        }
        let mut acquires = FxHashMap::default();
        for (location, module, section, name) in found {
            let acquired_at = *acquires
                .entry((module, section.acquired_at))
                .or_insert_with(|| self.add_location(module, section.acquired_at));
            self.tables.store.pending().facts.critical_sections.push(CriticalSection {
                location,
                acquired_at,
                is_acquiring: section.is_acquiring,
                is_signalled: section.is_signalled,
                global: if let LockKey::Global(address) = section.key { Some(address) } else { None },
                offset: if let LockKey::Field(offset) = section.key { Some(offset) } else { None },
                name: name.unwrap_or_default(),
            });
        }
    }
}
