//! A cache of the locations of process addresses, which spares most samples a search of their address space.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use whyslow_profile::LocationId;

const ENTRIES: usize = 1 << 14;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The epoch, the process and the address.
    key: (u64, i32, u64),
    location: LocationId,
}

pub(crate) struct RecentAddresses {
    entries: Vec<Entry>,
    /// Entries of an earlier one are void.
    epoch: u64,
}

fn position(pid: i32, address: u64) -> usize {
    FxBuildHasher.hash_one((pid, address)) as usize % ENTRIES
}

impl RecentAddresses {
    pub fn new() -> Self {
        Self { entries: vec![Entry::default(); ENTRIES], epoch: 1 }
    }

    pub fn get(&self, pid: i32, address: u64) -> Option<LocationId> {
        let entry = self.entries[position(pid, address)];
        (entry.key == (self.epoch, pid, address)).then_some(entry.location)
    }

    pub fn insert(&mut self, pid: i32, address: u64, location: LocationId) {
        self.entries[position(pid, address)] = Entry { key: (self.epoch, pid, address), location };
    }

    pub fn clear(&mut self) {
        self.epoch += 1;
    }
}

#[test]
fn an_address_is_known_for_one_process_until_the_next_change() {
    let mut recent = RecentAddresses::new();
    recent.insert(7, 0x1000, 3);
    assert_eq!(
        [(7, 0x1000), (8, 0x1000), (0, 0)].map(|(pid, at)| recent.get(pid, at)),
        [Some(3), None, None]
    );
    recent.clear();
    assert_eq!(recent.get(7, 0x1000), None);
}
