#[path = "../common/random.rs"]
mod random;

use num_bigint::BigUint;

fn main() {
    let number = BigUint::new(random::numbers().take(2_000).map(|number| number as u32).collect());
    let bits: u64 = (3..150_000_u32).map(|divisor| (&number / divisor).bits()).sum();
    println!("{bits}");
}
