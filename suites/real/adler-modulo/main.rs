#[path = "../common/random.rs"]
mod random;

use std::hash::Hasher;

fn main() {
    let bytes: Vec<u8> = random::numbers().take(200_000).map(|number| number as u8).collect();
    let mut checksum = adler::Adler32::default();
    for _ in 0..2_000 {
        checksum.write(&bytes);
    }
    println!("{}", checksum.finish());
}
