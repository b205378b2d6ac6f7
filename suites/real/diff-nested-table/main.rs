use std::hint::black_box;

fn main() {
    let (old, new) = (Vec::from_iter(0..10), Vec::from_iter(10..15));
    let edits: usize = (0..4_000_000).map(|_| diff::slice(black_box(&old), black_box(&new)).len()).sum();
    println!("{edits}");
}
