//! The selected samples of events, added up once for each instruction, since most questions need no more.

use rustc_hash::FxHashMap;
use whyslow_profile::{EventId, LocationId, Skid};

use crate::Selection;

pub(crate) struct Pool {
    pub event: EventId,
    pub leaf: LocationId,
    pub skid: Skid,
    pub count: u64,
    pub samples: u64,
    pub has_accesses: bool,
    pub has_branches: bool,
}

impl Selection<'_> {
    pub(crate) fn pools(&self) -> &[Pool] {
        self.pools.get_or_init(|| {
            let mut pools = FxHashMap::default();
            for (sample, leaf) in self.event_samples() {
                let (event, skid) = (sample.event, sample.skid);
                let empty = Pool {
                    event,
                    leaf,
                    skid,
                    count: 0,
                    samples: 0,
                    has_accesses: false,
                    has_branches: false,
                };
                let pool = pools.entry((event, leaf, skid as u8)).or_insert(empty);
                (pool.count, pool.samples) = (pool.count.saturating_add(sample.count), pool.samples + 1);
                pool.has_accesses |= sample.access().is_some();
                pool.has_branches |= !sample.branches().is_empty();
            }
            pools.into_values().collect()
        })
    }
}
