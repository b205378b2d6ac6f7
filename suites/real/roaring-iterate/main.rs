#[path = "../common/random.rs"]
mod random;

use std::hint::black_box;

fn main() {
    let set: roaring::RoaringBitmap =
        random::numbers().take(300_000).map(|number| (number % 1_000_000) as u32).collect();
    let sum: u64 = (0..350).map(|_| black_box(&set).iter().map(u64::from).sum::<u64>()).sum();
    println!("{sum}");
}
