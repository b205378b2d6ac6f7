#[path = "../common/random.rs"]
mod random;

use std::hint::black_box;

use unicode_width::UnicodeWidthStr;

fn main() {
    let ideograph = |number| char::from_u32(0x4e00 + (number % 20_000) as u32);
    let text: String = random::numbers().take(100_000).filter_map(ideograph).collect();
    let columns: usize = (0..700).map(|_| black_box(text.as_str()).width()).sum();
    println!("{columns}");
}
