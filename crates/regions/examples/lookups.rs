//! Run it under whyslow to see its regions. Alone, it says what a marker costs.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::time::Instant;

const MARKERS: u32 = 100_000;

fn main() {
    whyslow_regions::pause();
    let keys: BTreeSet<u64> = (0..100_000).map(|key| key * 7919).collect();
    whyslow_regions::resume();
    for batch in 0..200 {
        let _region = whyslow_regions::region(if batch % 2 == 0 { "even" } else { "odd" });
        black_box((0..1000).filter(|key| keys.contains(&(key * batch))).count());
    }
    let start = Instant::now();
    for _ in 0..MARKERS {
        let _region = whyslow_regions::region(black_box("empty"));
    }
    println!("{:.2}", start.elapsed().as_nanos() as f64 / f64::from(MARKERS));
}
