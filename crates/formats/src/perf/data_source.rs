//! `perf_mem_data_src`: the kernel's account of a sampled access, which is the same for every vendor's hardware.

use whyslow_profile::{AccessKind, MemoryAccess, MemoryLevel};

use super::Sample;

const LOAD: u64 = 2;
const STORE: u64 = 4;
/// In the fields for the level and for the TLB.
const HIT: u64 = 2;
const MISS: u64 = 4;
const SNOOPED_MODIFIED: u64 = 0x10;
const SNOOPED_PEER: u64 = 2;
const LOCKED: u64 = 2;
const TLB_LEVEL_2: u64 = 0x10;
const TLB_WALKED: u64 = 0x60;
const BLOCKED_ON_DATA: u64 = 2;
/// Another core of the same node, which the kernel calls remote too.
const HOPS_WITHIN_NODE: u64 = 1;
/// Remote memory, or a cache two hops away. AMD's driver uses the bit for one hop for caches of the same node.
const OLD_REMOTE_LEVELS: u64 = 0x100 | 0x200 | 0x800;
/// The bits of the older of the two fields for the level.
const OLD_LEVELS: [(u64, MemoryLevel); 7] = [
    (0x8, MemoryLevel::L1),
    (0x10, MemoryLevel::FillBuffer),
    (0x20, MemoryLevel::L2),
    (0x40, MemoryLevel::L3),
    (0x380, MemoryLevel::Memory),
    (0xc00, MemoryLevel::OtherCache),
    (0x3000, MemoryLevel::Device),
];

fn level(old: u64, number: u64) -> MemoryLevel {
    match number {
        // The level named is then one that did not have it.
        _ if old & (HIT | MISS) == MISS => MemoryLevel::PastL1,
        // 7 is the level 0 of Intel's newer cores, which the others call L1.
        1 | 7 => MemoryLevel::L1,
        2 => MemoryLevel::L2,
        3 => MemoryLevel::L3,
        4 | 6 | 11 => MemoryLevel::OtherCache,
        8 | 10 => MemoryLevel::Device,
        5 | 12 => MemoryLevel::FillBuffer,
        9 | 13 | 14 => MemoryLevel::Memory,
        _ => OLD_LEVELS
            .iter()
            .find(|(bits, _)| old & bits != 0)
            .map_or(MemoryLevel::Unknown, |(_, level)| *level),
    }
}

fn decode(source: u64) -> MemoryAccess {
    let bits = |first: u32, count: u32| source >> first & ((1 << count) - 1);
    let (operation, old_level, tlb) = (bits(0, 5), bits(5, 14), bits(26, 7));
    let kinds = [(LOAD, AccessKind::Load), (STORE, AccessKind::Store)];
    let is_walked =
        tlb & TLB_WALKED != 0 || tlb & (HIT | MISS | TLB_LEVEL_2) == MISS | TLB_LEVEL_2 || tlb == MISS;
    MemoryAccess {
        kind: kinds.iter().find(|(bit, _)| operation & bit != 0).map(|(_, kind)| (*kind).into()),
        level: level(old_level, bits(33, 4)).into(),
        remote: bits(43, 3) != HOPS_WITHIN_NODE && (bits(37, 1) == 1 || old_level & OLD_REMOTE_LEVELS != 0),
        contended: bits(19, 5) & SNOOPED_MODIFIED != 0 || bits(38, 2) & SNOOPED_PEER != 0,
        tlb_miss: (is_walked || tlb & HIT != 0).then_some(is_walked),
        locked: bits(24, 2) & LOCKED != 0,
        blocked_by_store: bits(40, 3) & BLOCKED_ON_DATA != 0,
        ..MemoryAccess::default()
    }
}

impl Sample<'_> {
    /// `None` unless it is of a load, a store, or something else that has a data address. `data` is left to fill in.
    pub fn access(&self) -> Option<MemoryAccess> {
        (self.data_address != 0 || self.data_source & (LOAD | STORE) != 0).then(|| MemoryAccess {
            address: self.data_address,
            latency_cycles: u32::try_from(self.weight).ok().filter(|cycles| *cycles > 0),
            ..decode(self.data_source)
        })
    }
}

#[test]
fn sources_of_each_vendor() {
    let check = |source: u64, level: MemoryLevel, flags: &str| {
        let access = decode(source);
        let set = [
            ("store", access.kind() == AccessKind::Store),
            ("remote", access.remote),
            ("contended", access.contended),
            ("walk", access.tlb_miss == Some(true)),
            ("locked", access.locked),
        ];
        let set: Vec<_> = set.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| *name).collect();
        assert_eq!((access.level(), &*set.join(" ")), (level, flags), "{source:#x}");
    };
    // As Skylake reports them.
    check(0x118_6810_0242, MemoryLevel::FillBuffer, "");
    check(0x102_6a10_0142, MemoryLevel::L1, "locked");
    check(0x106_5010_0842, MemoryLevel::L3, "walk");
    // Built from the fields' definitions.
    check(STORE | (0x8 | MISS) << 5, MemoryLevel::PastL1, "store");
    check(LOAD | (0x100 | HIT) << 5, MemoryLevel::Memory, "remote");
    check(LOAD | 13 << 33 | 1 << 37 | 2 << 43, MemoryLevel::Memory, "remote");
    check(LOAD | 11 << 33 | 1 << 37 | 1 << 43 | SNOOPED_MODIFIED << 19, MemoryLevel::OtherCache, "contended");
    check(LOAD | (0x400 | HIT) << 5, MemoryLevel::OtherCache, "");
    check(LOAD | 7 << 33, MemoryLevel::L1, "");
    check(LOAD | 5 << 33, MemoryLevel::FillBuffer, "");
    assert_eq!(decode(LOAD | 1 << 26).tlb_miss, None);
}
