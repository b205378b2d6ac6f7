//! A set-associative store of tags that drops the least recently used.

const EMPTY: u64 = u64::MAX;

pub struct Lru {
    /// Each set's tags, the latest first.
    tags: Vec<u64>,
    ways: usize,
    sets: u64,
}

/// Spreads keys evenly, as an unknown mapping or a hardware hash would.
pub fn scramble(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

impl Lru {
    pub fn new(entries: usize, ways: usize) -> Self {
        let ways = ways.min(entries).max(1);
        let sets = (entries / ways).max(1);
        Lru { tags: vec![EMPTY; sets * ways], ways, sets: sets as u64 }
    }

    /// Whether `tag` was there. It is afterwards. `index` chooses the set.
    #[inline]
    pub fn touch(&mut self, index: u64, tag: u64) -> bool {
        let set = if self.sets.is_power_of_two() { index & (self.sets - 1) } else { index % self.sets };
        let mut moving = tag;
        for way in &mut self.tags[set as usize * self.ways..][..self.ways] {
            moving = std::mem::replace(way, moving);
            if moving == tag {
                return true;
            }
        }
        false
    }
}

#[test]
fn the_least_recently_used_goes() {
    let mut lru = Lru::new(2, 2);
    assert_eq!([1, 2, 1, 3, 1, 2].map(|tag| lru.touch(0, tag)), [false, false, true, false, true, false]);
}
