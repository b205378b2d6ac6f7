#[path = "../common/random.rs"]
mod random;

use std::hint::black_box;

use unicode_segmentation::UnicodeSegmentation;

fn main() {
    let kana = |number| char::from_u32(0x3041 + (number % 80) as u32);
    let text: String = random::numbers().take(100_000).filter_map(kana).collect();
    let count: usize = (0..350).map(|_| black_box(text.as_str()).graphemes(true).count()).sum();
    println!("{count}");
}
